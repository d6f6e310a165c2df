"""Exact greedy non-maximum suppression, with fixed shapes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from detect.ops.boxes import iou
from detect.structures import Detections

TILE = 512
"""Candidates that are settled together. It affects speed alone."""
KEPT_BLOCK = 1024
"""Kept detections that they are held against together. Unfilled blocks cost nothing."""


class _Search(NamedTuple):
    waiting: Float[Array, "boxes columns"]  # Scores not yet looked at; -inf for the others.
    kept: Int[Array, " limit"]  # Flat indices into the scores, best first.
    length: Int[Array, ""]  # How many are kept.
    seen: Int[Array, " columns"]  # Candidates looked at so far.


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
    """Takes candidates best first, dropping each that overlaps a kept one of its class too much.

    The result is that of the plain loop, with ties going to the lower box and then the lower class.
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
    fixed_boxes = lax.stop_gradient(boxes)

    def label_of(index: Array) -> Array:
        if labels is None:
            return index % columns
        return jnp.asarray(labels)[index % columns if by_column else index]

    def clashes(first: Array, second: Array) -> Bool[Array, "first second"]:
        close = iou(fixed_boxes[first // columns], fixed_boxes[second // columns]) > iou_threshold
        return close if across_classes else close & (label_of(first)[:, None] == label_of(second))

    def beaten_by_kept(search: _Search, tile: Array) -> Bool[Array, " tile"]:
        def add_block(block: Array | int, beaten: Array) -> Array:
            slots = block * KEPT_BLOCK + jnp.arange(min(limit, KEPT_BLOCK))
            rivals = clashes(search.kept.take(slots, mode="clip"), tile)
            return beaten | (rivals & (slots < search.length)[:, None]).any(axis=0)

        nothing = jnp.zeros(len(tile), bool)
        if limit <= KEPT_BLOCK:
            return add_block(0, nothing)
        return lax.fori_loop(0, -(-search.length // KEPT_BLOCK), add_block, nothing)

    def settle_next_tile(search: _Search) -> _Search:
        best, tile = _best(search.waiting, TILE)
        waiting = search.waiting.at[tile // columns, tile % columns].set(-jnp.inf)
        alive, seen, column = best > -jnp.inf, search.seen, tile % columns
        if max_candidates is not None:
            rank = seen[column] + jnp.triu(column[:, None] == column, 1).sum(axis=0)
            alive &= rank < max_candidates
            seen += (column[:, None] == jnp.arange(columns)).sum(axis=0)
            waiting = jnp.where(seen < max_candidates, waiting, -jnp.inf)
        alive &= ~beaten_by_kept(search, tile)
        keep = _survivors(jnp.triu(clashes(tile, tile), 1), alive)
        slot = jnp.where(keep, search.length + jnp.cumsum(keep) - 1, limit)
        kept = search.kept.at[slot].set(tile, mode="drop")
        return _Search(waiting, kept, search.length + keep.sum(), seen)

    waiting = jnp.where(scores > score_threshold, lax.stop_gradient(scores), -jnp.inf)
    search = lax.while_loop(
        lambda search: (search.length < limit) & (search.waiting > -jnp.inf).any(),
        settle_next_tile,
        _Search(waiting, jnp.zeros(limit, jnp.int32), jnp.int32(0), jnp.zeros(columns, jnp.int32)),
    )
    filled = jnp.arange(limit) < search.length
    return Detections(
        jnp.where(filled[:, None], boxes[search.kept // columns], 0),
        jnp.where(filled, scores.ravel()[search.kept], 0),
        jnp.where(filled, label_of(search.kept), -1),
    )


def _best(scores: Float[Array, "rows columns"], count: int) -> tuple[Array, Array]:
    """The highest scores and their flat indices. They all lie in the `count` best rows."""
    rows, columns = scores.shape
    if rows <= count or columns == 1:
        return lax.top_k(scores.ravel(), min(count, scores.size))
    chosen = jnp.sort(lax.top_k(scores.max(axis=1), count)[1])
    best, index = lax.top_k(scores[chosen].ravel(), count)
    return best, chosen[index // columns] * columns + index % columns


def _survivors(beats: Bool[Array, "n n"], alive: Bool[Array, " n"]) -> Bool[Array, " n"]:
    """The fixed point of "kept unless a kept candidate beats it".

    After k rounds at least the first k candidates are right, and in practice all are after a few.
    """

    def revise(state: tuple[Array, Array]) -> tuple[Array, Array]:
        keep, _ = state
        return alive & ~(beats & keep[:, None]).any(axis=0), keep

    return lax.while_loop(lambda state: (state[0] != state[1]).any(), revise, (alive, ~alive))[0]
