"""Non-maximum suppression by OpenCV, for boxes on the host whose number varies."""

import itertools
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from detect.structures import Detections


def survivors(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, nms: Mapping[str, Any]
) -> np.ndarray:
    """Returns the rows that `ops.nms` keeps, best first, with no limit on their score or count."""
    order, kept = np.argsort(-scores, kind="stable"), []
    groups = np.zeros_like(order) if nms["across_classes"] else labels[order]
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], dtype=float)[order]
    # OpenCV would take any two boxes without area for the same.
    has_area = (rectangles[:, 2:] > 0).all(axis=1)
    for group in np.unique(groups):
        ranks = np.flatnonzero(has_area & (groups == group))
        ones = np.ones(len(ranks), np.float32)  # Equal scores stay in their order.
        indices = cv2.dnn.NMSBoxes(rectangles[ranks], ones, 0, nms["iou_threshold"])  # type: ignore[arg-type]
        kept += ranks[list(indices)].tolist()
    return order[sorted([*kept, *np.flatnonzero(~has_area)])]


def suppress(
    boxes: np.ndarray, scores: np.ndarray, threshold: float, nms: Mapping[str, Any]
) -> Detections:
    """Computes `ops.nms` for one image's (n, 4) boxes and (n, classes) scores."""
    is_candidate = scores > threshold
    if count := nms["max_candidates"]:
        for label in np.flatnonzero(is_candidate.sum(axis=0) > count):
            is_candidate[np.argsort(-scores[:, label], kind="stable")[count:], label] = False
    order = np.argsort(-scores[is_candidate], kind="stable")
    rows, labels = (index[order] for index in np.nonzero(is_candidate))
    limit = nms["max_detections"] or scores.size
    # Worse candidates cannot change what is kept of better ones, so most are never looked at.
    for count in (limit * 4**power for power in itertools.count(1)):
        best = rows[:count], labels[:count]
        kept = survivors(boxes[best[0]], scores[best], best[1], nms)[:limit]
        if len(kept) == limit or count >= len(rows):
            break
    rows, labels, padding = rows[kept], labels[kept].astype(np.int32), (0, limit - len(kept))
    return Detections(
        np.pad(boxes[rows], [padding, (0, 0)]),  # type: ignore[arg-type]
        np.pad(scores[rows, labels], padding),  # type: ignore[arg-type]
        np.pad(labels, padding, constant_values=-1),  # type: ignore[arg-type]
    )
