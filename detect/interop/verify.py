"""Whether an export's detections are its source's, but for rounding.

Rounding can reverse a tie or carry an overlap across the threshold, and greedy suppression then
takes another course. So the two lists are not compared row by row. The export's must be one that
suppression could make of the source's candidates if their values moved within the tolerance.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from detect import ops
from detect.inference.pipeline import Candidates
from detect.structures import Detections

TOLERANCE = 3e-4
"""Of coordinates and of IoU, and of scores as a share of the image's best."""
CHECKED = 1000
"""How many of an image's detections are looked at, from the best down."""


def differences(
    found: Detections, expected: Detections, candidates: Candidates, **nms: Any
) -> Iterator[str]:
    """What is wrong with `found`, for one image. `expected` is `ops.nms(*candidates, **nms)`."""
    if [(x.shape, x.dtype) for x in found] != [(x.shape, x.dtype) for x in expected]:
        yield "its outputs have other shapes or types"
        return
    length = np.count_nonzero(found.labels >= 0)
    if found.boxes[length:].any() or found.scores[length:].any() or (found.labels < -1).any():
        yield "its padding is not blank"
    if (np.diff(found.scores[:length]) > 0).any():
        yield "its detections are not in order"

    found, expected = (Detections(*(x[:CHECKED] for x in both)) for both in (found, expected))
    boxes, scores, labels = _as_table(*candidates)
    slack = TOLERANCE * scores.max()
    # Below its floor, a score in each column is no candidate.
    floors = np.full(scores.shape[1], nms["score_threshold"])
    if (nms["max_candidates"] or len(scores)) < len(scores):
        floors = np.maximum(floors, np.sort(scores, axis=0)[-nms["max_candidates"]])

    def margin(box: np.ndarray, score: float, label: int) -> float:
        """How far above its floor the candidate like this one is; -inf if there is none."""
        rows = _close(boxes, box)
        alike = (labels[rows] == label) & (np.abs(scores[rows] - score) <= slack)
        return (scores[rows] - floors)[alike].max(initial=-np.inf)

    def overlaps(others: Detections) -> np.ndarray:
        """The IoU of each of `others` with each of `found` that could suppress it, else 0."""
        rivals = (others.labels[:, None] == found.labels) | nms["across_classes"]
        rivals &= found.scores >= others.scores[:, None] - slack
        return np.where(rivals, ops.iou(others.boxes, found.boxes), 0)

    crowded = np.tril(overlaps(found), -1).max(axis=1) > nms["iou_threshold"] + TOLERANCE
    for box, score, label, too_close in zip(*found, crowded, strict=True):
        if label >= 0 and margin(box, score, label) < -slack:
            yield f"it finds {_describe(box, score, label)}, which the model does not"
        if too_close:
            yield f"it does not suppress {_describe(box, score, label)}"

    covered = overlaps(expected).max(axis=1) > nms["iou_threshold"] - TOLERANCE
    no_room = (found.labels[-1] >= 0) & (expected.scores <= found.scores[-1] + slack)
    for box, score, label, excused in zip(*expected, covered | no_room, strict=True):
        same = _close(found.boxes, box) & (found.labels == label)
        if label >= 0 and not (excused or same.any()) and margin(box, score, label) > slack:
            yield f"it misses {_describe(box, score, label)}"


def _as_table(boxes: Any, scores: Any, labels: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The boxes, and a score and a label for each box and column."""
    if scores.ndim == 1:
        scores, labels = scores[:, None], None if labels is None else labels[:, None]
    labels = np.arange(scores.shape[1]) if labels is None else labels
    return boxes, scores, np.broadcast_to(labels, scores.shape)


def _close(boxes: Any, box: np.ndarray) -> np.ndarray:
    return (np.abs(boxes - box) <= TOLERANCE * max(np.abs(box).max(), 1)).all(axis=1)


def _describe(box: np.ndarray, score: float, label: int) -> str:
    return f"class {label} at {box.astype(float).round(4).tolist()} with score {score:.4g}"
