"""Exact greedy non-maximum suppression, with fixed shapes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from detect.ops.boxes import iou
from detect.structures import Detections

TILE = 512
"""How many candidates are processed at a time. It affects only the speed."""
KEPT_BLOCK = 1024
"""How many kept detections a tile is compared with at a time. Empty blocks cost nothing."""


class _State(NamedTuple):
    waiting: Float[Array, "boxes columns"]  # Scores not yet processed; -inf for the others.
    kept: Int[Array, " limit"]  # Flat indices into the scores, best first.
    length: Int[Array, ""]  # How many are kept.
    seen: Int[Array, " columns"]  # How many candidates have been processed.


def nms(
    boxes: Float[Array, "boxes 4"],
    scores: Float[Array, "boxes classes"] | Float[Array, " boxes"],
    labels: Int[Array, " classes"] | Int[Array, " boxes"] | None = None,
    *,
    iou_threshold: float = 0.45,
    score_threshold: float | Float[Array, ""] = 0.0,
    max_detections: int | None = None,
    max_candidates: int | None = None,
    across_classes: bool = False,
) -> Detections:
    """Keeps candidates, best first, unless they overlap a kept one of their class too much.

    The result equals the greedy loop's. Ties go to the lower box index, then to the lower class.
    Gradients reach the boxes and scores that were kept.

    Args:
        boxes: Corners, in any unit.
        scores: One for each box and class, so that a box can be kept under several classes; or one
            for each box.
        labels: The class of each column of scores or, with one score for each box, of each box.
            None numbers the columns from 0.
        iou_threshold: A candidate is dropped if its IoU with a kept one is above this.
        score_threshold: Only scores above this are candidates.
        max_detections: The length of the result. None leaves room for every score.
        max_candidates: Considers only this many of the best scores in each column, as Caffe does.
        across_classes: Whether a kept box also suppresses boxes of other classes.
    """
    boxes, scores = jnp.asarray(boxes), jnp.asarray(scores)
    by_column = scores.ndim == 2
    scores = scores if by_column else scores[:, None]
    columns, limit = scores.shape[1], max_detections or scores.size
    if scores.size == 0:
        return Detections(jnp.zeros((limit, 4)), jnp.zeros(limit), jnp.full(limit, -1))
    detached = lax.stop_gradient(boxes)

    def label_of(index: Array) -> Array:
        if labels is None:
            return index % columns
        return jnp.asarray(labels)[index % columns if by_column else index]

    def conflicts(first: Array, second: Array) -> Bool[Array, "first second"]:
        overlap = iou(detached[first // columns], detached[second // columns]) > iou_threshold
        return (
            overlap if across_classes else overlap & (label_of(first)[:, None] == label_of(second))
        )

    def suppressed_by_kept(state: _State, tile: Array) -> Bool[Array, " tile"]:
        def add_block(block: Array | int, suppressed: Array) -> Array:
            indices = block * KEPT_BLOCK + jnp.arange(min(limit, KEPT_BLOCK))
            overlaps = conflicts(state.kept.take(indices, mode="clip"), tile)
            return suppressed | (overlaps & (indices < state.length)[:, None]).any(axis=0)

        initial = jnp.zeros(len(tile), bool)
        if limit <= KEPT_BLOCK:
            return add_block(0, initial)
        return lax.fori_loop(0, -(-state.length // KEPT_BLOCK), add_block, initial)

    def process_tile(state: _State) -> _State:
        best, tile = _best(state.waiting, TILE)
        waiting = state.waiting.at[tile // columns, tile % columns].set(-jnp.inf)
        alive, seen, column = best > -jnp.inf, state.seen, tile % columns
        if max_candidates is not None:
            rank = seen[column] + jnp.triu(column[:, None] == column, 1).sum(axis=0)
            alive &= rank < max_candidates
            seen += (column[:, None] == jnp.arange(columns)).sum(axis=0)
            waiting = jnp.where(seen < max_candidates, waiting, -jnp.inf)
        if scores.size > TILE:
            alive &= ~suppressed_by_kept(state, tile)
        keep = _survivors(jnp.triu(conflicts(tile, tile), 1), alive)
        position = jnp.where(keep, state.length + jnp.cumsum(keep) - 1, limit)
        kept = state.kept.at[position].set(tile, mode="drop")
        return _State(waiting, kept, state.length + keep.sum(), seen)

    def goes_on(state: _State) -> Bool[Array, ""]:
        return (state.length < limit) & (state.waiting > -jnp.inf).any()

    waiting = jnp.where(scores > score_threshold, lax.stop_gradient(scores), -jnp.inf)
    state = _State(
        waiting, jnp.zeros(limit, jnp.int32), jnp.int32(0), jnp.zeros(columns, jnp.int32)
    )
    state = (
        lax.while_loop(goes_on, process_tile, state) if scores.size > TILE else process_tile(state)
    )
    filled = jnp.arange(limit) < state.length
    return Detections(
        jnp.where(filled[:, None], boxes[state.kept // columns], 0),
        jnp.where(filled, scores.ravel()[state.kept], 0),
        jnp.where(filled, label_of(state.kept), -1),
    )


def _best(scores: Float[Array, "rows columns"], count: int) -> tuple[Array, Array]:
    """Returns the `count` top scores and their flat indices. Only `count` rows can hold them."""
    rows, columns = scores.shape
    if rows <= count or columns == 1:
        return lax.top_k(scores.ravel(), min(count, scores.size))
    chosen = jnp.sort(lax.top_k(scores.max(axis=1), count)[1])
    best, index = lax.top_k(scores[chosen].ravel(), count)
    return best, chosen[index // columns] * columns + index % columns


def _survivors(suppresses: Bool[Array, "n n"], alive: Bool[Array, " n"]) -> Bool[Array, " n"]:
    """Iterates the rule "keep a candidate unless a kept one suppresses it" to its fixed point.

    After k rounds at least the first k candidates are final, and in practice all are after a few.
    """

    def update(state: tuple[Array, Array]) -> tuple[Array, Array]:
        keep, _ = state
        return alive & ~(suppresses & keep[:, None]).any(axis=0), keep

    return lax.while_loop(lambda state: (state[0] != state[1]).any(), update, (alive, ~alive))[0]
