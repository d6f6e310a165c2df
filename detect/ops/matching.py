"""Matches priors to ground-truth boxes, and mines hard negatives.

A matcher takes (priors, boxes, mask), with `mask` False on padding, and returns each prior's box
index and whether the prior is positive. The index of a negative prior is meaningless.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from detect.ops.boxes import distance_iou, iou, to_centres
from detect.structures import Targets

Match = tuple[Int[Array, " priors"], Bool[Array, " priors"]]


def match_bipartite(
    priors: Float[Array, "priors 4"],
    boxes: Float[Array, "boxes 4"],
    mask: Bool[Array, " boxes"],
    *,
    threshold: float = 0.5,
) -> Match:
    """Matches as Caffe SSD does, so that every box gets a different prior.

    It repeatedly pairs the unmatched box and unmatched prior with the highest IoU, while that is
    above 1e-6. Every other prior takes its best box if their IoU reaches `threshold`. Ties go to
    the lower index.
    """
    overlap = _overlap(priors, boxes, mask)
    box_ids, prior_ids = jnp.arange(len(boxes)), jnp.arange(len(priors))

    # The greedy loop always pairs a box and a prior that are each other's best. Pairing all of
    # those at once takes one or two rounds, rather than one round per box.
    def pair_mutual_best(state: tuple[Array, Array]) -> tuple[Array, Array]:
        matched_box, free = state
        free_iou = jnp.where(matched_box < 0, overlap, -1)
        best_prior, active = free_iou.argmax(axis=1), free & (free_iou.max(axis=1) > 1e-6)
        best_box = jnp.where(free[:, None], overlap[:, best_prior], -1).argmax(axis=0)
        paired = active & (best_box == box_ids)
        taken = jnp.where(paired, best_prior, len(prior_ids))
        return matched_box.at[taken].set(box_ids, mode="drop"), active & ~paired

    start = jnp.full_like(prior_ids, -1), jnp.asarray(mask)
    matched_box, _ = lax.while_loop(lambda state: state[1].any(), pair_mutual_best, start)
    return _match_the_rest(matched_box, overlap, threshold)


def match_best(
    priors: Float[Array, "priors 4"],
    boxes: Float[Array, "boxes 4"],
    mask: Bool[Array, " boxes"],
    *,
    threshold: float = 0.5,
) -> Match:
    """Matches as the PyTorch ports of SSD do, where two boxes can compete for one prior.

    Each box takes its highest-IoU prior, if it overlaps any, and the later box wins a contested
    prior. Every other prior takes its best box if their IoU reaches `threshold`.
    """
    overlap = _overlap(priors, boxes, mask)
    box_ids = jnp.where(overlap.max(axis=1) > 0, jnp.arange(len(boxes)), -1)
    matched_box = jnp.full(len(priors), -1).at[overlap.argmax(axis=1)].max(box_ids)
    return _match_the_rest(matched_box, overlap, threshold)


def match_nearest(
    priors: Float[Array, "priors 4"],
    boxes: Float[Array, "boxes 4"],
    mask: Bool[Array, " boxes"],
    *,
    count: int = 5,
) -> Match:
    """Matches `count` priors to each box, whatever its size.

    Each box takes the priors with the highest `distance_iou`, and a contested prior goes to the
    box with the higher value. Ties go to the lower index.
    """
    diou = lax.stop_gradient(distance_iou(jnp.asarray(boxes)[:, None], priors[:, :4]))
    top_diou, top_priors = lax.top_k(diou, min(count, len(priors)))
    scores = jnp.full_like(diou, -jnp.inf)
    scores = scores.at[jnp.arange(len(boxes))[:, None], top_priors].set(top_diou)
    scores = jnp.where(mask[:, None], scores, -jnp.inf)
    return scores.argmax(axis=0), scores.max(axis=0) > -jnp.inf


def match_atss(
    priors: Float[Array, "priors 4"],
    boxes: Float[Array, "boxes 4"],
    mask: Bool[Array, " boxes"],
    *,
    level_sizes: Sequence[int] = (),
    count: int = 9,
    aspect_ratio: float = 1.0,
) -> Match:
    """Matches by a threshold that adapts to each box (ATSS, Zhang et al., 2020).

    A box's candidates are the `count` priors of each level whose centres are nearest to its own.
    It takes those whose centres it holds, and whose IoU reaches the mean plus the sample standard
    deviation of all of theirs. A contested prior goes to the box that it overlaps most.

    `level_sizes` has the number of priors in each level, and by default all are in one.
    `aspect_ratio` is the input's width over its height, so that distances are as in pixels.
    """
    if level_sizes and sum(level_sizes) != len(priors):
        raise ValueError(f"The levels have {sum(level_sizes)} priors, but there are {len(priors)}.")
    boxes, centres = jnp.asarray(boxes), to_centres(priors[:, :4])[:, :2]
    offsets = (centres - to_centres(boxes)[:, None, :2]) * np.array([aspect_ratio, 1], np.float32)
    nearness, starts = -jnp.square(offsets).sum(axis=-1), np.cumsum([0, *level_sizes[:-1]])
    levels = zip(starts, jnp.split(nearness, starts[1:], axis=1), strict=True)
    candidates = jnp.hstack([at + lax.top_k(x, min(count, x.shape[1]))[1] for at, x in levels])

    overlap, rows = _overlap(priors, boxes, mask), jnp.arange(len(boxes))[:, None]
    of_candidates = overlap[rows, candidates]
    spread = of_candidates.std(axis=1, ddof=min(1, candidates.shape[1] - 1))
    # Rounding must not lift the mean of equal IoUs above them.
    threshold = of_candidates.mean(axis=1) + spread - 1e-6
    inside = ((centres > boxes[:, None, :2]) & (centres < boxes[:, None, 2:])).all(axis=-1)
    chosen = jnp.zeros_like(inside).at[rows, candidates].set(of_candidates >= threshold[:, None])
    chosen &= inside & mask[:, None]
    return jnp.where(chosen, overlap, -1).argmax(axis=0), chosen.any(axis=0)


def _overlap(priors: Array, boxes: Array, mask: Array) -> Float[Array, "boxes priors"]:
    # Padding scores below every real IoU, so it loses even to a disjoint box.
    return jnp.where(mask[:, None], lax.stop_gradient(iou(boxes, priors[:, :4])), -1)


def _match_the_rest(matched_box: Array, overlap: Array, threshold: float) -> Match:
    matched = matched_box >= 0
    index = jnp.where(matched, matched_box, overlap.argmax(axis=0))
    return index, matched | (overlap.max(axis=0) >= threshold)


def match_task_aligned(
    cells: Float[Array, "cells 4"],
    predicted: Float[Array, "cells 4"],
    scores: Float[Array, "cells classes"],
    targets: Targets,
    *,
    count: int = 10,
    score_power: float = 0.5,
    iou_power: float = 6.0,
) -> tuple[Int[Array, " cells"], Float[Array, " cells"]]:
    """Gives each box the `count` cells that already predict it best (TOOD, Feng et al., 2021).

    A cell's alignment with a box is its score for the box's class to `score_power`, times the IoU
    of its prediction to `iou_power`. The candidates are the cells whose centres are in the box,
    which is first widened to the smallest cell and a half, so that no box is too small to have one.
    A cell that several boxes choose goes to the one that it overlaps most.

    Returns each cell's box index and its quality, which is 0 for a negative. That is its alignment,
    scaled so that a box's best is the highest IoU among the box's cells.
    """
    centres, cell_sides = jnp.split(to_centres(cells), 2, axis=-1)
    box_centres, box_sides = jnp.split(to_centres(targets.boxes), 2, axis=-1)
    reach = jnp.maximum(box_sides, 1.5 * cell_sides.min(axis=0)) / 2
    inside = targets.mask[:, None]
    for axis in range(2):
        inside &= jnp.abs(centres[:, axis] - box_centres[:, axis, None]) < reach[:, axis, None]

    overlap = iou(targets.boxes, predicted)
    alignment = (scores**score_power).T[targets.labels] * overlap**iou_power
    alignment = jnp.where(inside, jnp.maximum(alignment, 1e-30), 0)
    last_chosen = lax.top_k(alignment, min(count, len(cells)))[0].min(axis=1, keepdims=True)
    chosen = inside & (alignment >= last_chosen)
    index = jnp.where(chosen, overlap, -1).argmax(axis=0)
    chosen &= index == jnp.arange(len(overlap))[:, None]

    alignment, overlap = jnp.where(chosen, alignment, 0), jnp.where(chosen, overlap, 0)
    scale = overlap.max(axis=1) / jnp.maximum(alignment.max(axis=1), 1e-30)
    return index, (alignment * scale[:, None]).max(axis=0)


def match_hungarian(costs: Float[Array, "predictions boxes"], mask: Bool[Array, " boxes"]) -> Match:
    """Gives each real box a prediction of its own, at the least total cost.

    Returns each prediction's box index, and whether it has one. With more boxes than predictions,
    the dearest go without.
    """
    import optax  # It takes longer to import than all of this package.

    # Padding costs the same for every prediction, and more than any real box.
    costs = jnp.nan_to_num(costs, posinf=0, neginf=0)
    costs = jnp.where(mask, costs, jnp.where(mask, costs, 0).max() + 1)
    predictions, boxes = optax.assignment.hungarian_algorithm(costs)
    index = jnp.full(len(costs), -1).at[predictions].set(boxes)
    return jnp.maximum(index, 0), (index >= 0) & jnp.asarray(mask)[index]


def mine_hard_negatives(
    losses: Float[Array, " priors"],
    positive: Bool[Array, " priors"],
    *,
    negatives_per_positive: float = 3.0,
    at_least: int | Int[Array, ""] = 0,
) -> Bool[Array, " priors"]:
    """Returns a mask of the negatives with the highest losses. Ties go to the lower index.

    It selects `negatives_per_positive` times the number of positives, rounded down, or `at_least`
    if that is more, or all negatives if there are fewer.
    """
    count = jnp.maximum(jnp.int32(negatives_per_positive * positive.sum()), at_least)
    losses = jnp.where(positive, -jnp.inf, lax.stop_gradient(losses))
    cutoff = jnp.sort(losses, stable=False)[-jnp.clip(count, 1, len(losses))]
    above, tied = losses > cutoff, losses == cutoff
    return ~positive & (above | (tied & (jnp.cumsum(tied) <= count - above.sum())))
