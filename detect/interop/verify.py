"""Checks that an export gives the same detections as its model, up to rounding.

Rounding can reverse a tie or move an IoU across the threshold, and greedy NMS then keeps other
boxes. So the two lists are not compared row by row. The export's list must be one that NMS could
produce from the model's candidates if their values moved within the tolerance.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from detect import ops
from detect.inference.pipeline import Candidates
from detect.structures import Detections

TOLERANCE = 3e-4
"""Absolute for coordinates and IoU. For scores it is relative to the image's best."""
MAX_CHECKED = 1000
"""How many of an image's detections are checked, from the best down."""


def differences(
    actual: Detections, expected: Detections, candidates: Candidates, **nms: Any
) -> Iterator[str]:
    """Yields the errors in one image's detections. `expected` is `ops.nms(*candidates, **nms)`."""
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        yield "its outputs have other shapes or types"
        return
    length = np.count_nonzero(actual.labels >= 0)
    if actual.boxes[length:].any() or actual.scores[length:].any() or (actual.labels < -1).any():
        yield "its padding is not blank"
    if (np.diff(actual.scores[:length]) > 0).any():
        yield "its detections are not in order"

    actual, expected = (Detections(*(x[:MAX_CHECKED] for x in both)) for both in (actual, expected))
    boxes, scores, labels = _as_table(*candidates)
    slack = TOLERANCE * scores.max()
    # The lowest score that is still a candidate, in each column.
    min_scores = np.full(scores.shape[1], nms["score_threshold"])
    if nms["max_candidates"] and nms["max_candidates"] < len(scores):
        min_scores = np.maximum(min_scores, np.sort(scores, axis=0)[-nms["max_candidates"]])

    def margin(box: Any, score: Any, label: Any) -> float:
        """Returns how far the matching candidate is above its minimum score, or -inf for none."""
        rows = _close(boxes, box)
        alike = (labels[rows] == label) & (np.abs(scores[rows] - score) <= slack)
        return (scores[rows] - min_scores)[alike].max(initial=-np.inf)

    def overlaps(others: Detections) -> np.ndarray:
        """Returns the IoU of each of `others` with each of `actual` that can suppress it, or 0."""
        can_suppress = (others.labels[:, None] == actual.labels) | nms["across_classes"]
        can_suppress &= actual.scores >= others.scores[:, None] - slack
        return np.where(can_suppress, ops.iou(others.boxes, actual.boxes), 0)

    crowded = np.tril(overlaps(actual), -1).max(axis=1) > nms["iou_threshold"] + TOLERANCE
    for box, score, label, too_close in zip(*actual, crowded, strict=True):
        if label >= 0 and margin(box, score, label) < -slack:
            yield f"it finds {_describe(box, score, label)}, which the model does not"
        if too_close:
            yield f"it does not suppress {_describe(box, score, label)}"

    covered = overlaps(expected).max(axis=1) > nms["iou_threshold"] - TOLERANCE
    no_room = (actual.labels[-1] >= 0) & (expected.scores <= actual.scores[-1] + slack)
    for box, score, label, excused in zip(*expected, covered | no_room, strict=True):
        same = _close(actual.boxes, box) & (actual.labels == label)
        if label >= 0 and not (excused or same.any()) and margin(box, score, label) > slack:
            yield f"it misses {_describe(box, score, label)}"


def _as_table(boxes: Any, scores: Any, labels: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the boxes, and a score and a label for each box and column."""
    if scores.ndim == 1:
        scores, labels = scores[:, None], None if labels is None else labels[:, None]
    labels = np.arange(scores.shape[1]) if labels is None else labels
    return boxes, scores, np.broadcast_to(labels, scores.shape)


def _close(boxes: Any, box: Any) -> np.ndarray:
    return (np.abs(boxes - box) <= TOLERANCE * max(np.abs(box).max(), 1)).all(axis=1)


def _describe(box: Any, score: Any, label: Any) -> str:
    return f"class {label} at {box.astype(float).round(4).tolist()} with score {score:.4g}"
