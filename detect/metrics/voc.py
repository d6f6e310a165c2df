"""Average precision by the rules of the PASCAL VOC devkit."""

from collections.abc import Callable

import numpy as np

from detect.metrics.truth import Truth, picture_of_each_box
from detect.results import Results

IOU_THRESHOLD = 0.5

# As in the Python port of the devkit, behind most published figures. Three of these lie one
# rounding error above their tenth, so a recall of exactly 0.3, 0.6 or 0.7 does not reach them.
_RECALL_POINTS = np.arange(0, 1.1, 0.1)


def eleven_point(recall: np.ndarray, precision: np.ndarray) -> float:
    """VOC2007: the mean over recalls 0, 0.1, ..., 1 of the best precision there or beyond."""
    best = np.append(_envelope(precision), 0.0)
    return float(best[np.searchsorted(recall, _RECALL_POINTS)].mean())


def all_points(recall: np.ndarray, precision: np.ndarray) -> float:
    """VOC2010 and later: the area under the envelope of the precision."""
    return float(np.diff(recall, prepend=0.0) @ _envelope(precision))


def evaluate(
    truth: Truth, results: Results, average: Callable[[np.ndarray, np.ndarray], float]
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's average precision and final recall, or NaN if it has no box that counts.

    A detection goes to the box of its class that it overlaps most, with no second choice. The
    best-scored one there is a hit and the rest are misses, but on a difficult box or a crowd
    region they are neither.
    """
    ignored = truth.difficult | truth.crowd
    order = np.lexsort((-results.scores, results.labels))
    matches = _best_boxes(truth, results)[order]
    counted = ~np.append(ignored, False)[matches]
    matches, labels = matches[counted], results.labels[order][counted]
    hits = np.zeros(len(matches), bool)
    hits[np.unique(matches, return_index=True)[1]] = True
    hits &= matches >= 0

    wanted = np.bincount(truth.labels[~ignored], minlength=len(truth.classes))
    starts = np.searchsorted(labels, np.arange(len(wanted) + 1))
    precisions, recalls = np.full((2, len(wanted)), np.nan)
    for label in np.flatnonzero(wanted):
        found = np.cumsum(hits[starts[label] : starts[label + 1]])
        precisions[label] = average(found / wanted[label], found / np.arange(1, len(found) + 1))
        recalls[label] = found.max(initial=0) / wanted[label]
    return precisions, recalls


def _best_boxes(truth: Truth, results: Results) -> np.ndarray:
    """Each detection's best true box (the first on ties), or -1 below the threshold."""
    keys = picture_of_each_box(truth) * len(truth.classes) + truth.labels
    order = np.argsort(keys, kind="stable")
    wanted = results.rows * len(truth.classes) + results.labels
    first, end = np.searchsorted(keys[order], [wanted, wanted + 1])
    best, overlaps = np.full(len(wanted), -1), np.zeros(len(wanted))
    # Round k tries every detection on its k-th candidate, so memory stays linear in a crowd.
    active, k = np.flatnonzero(first < end), 0
    while len(active):
        boxes = order[first[active] + k]
        overlap = _overlap(results.boxes[active], truth.boxes[boxes], truth.crowd[boxes])
        better = overlap > overlaps[active]
        best[active[better]], overlaps[active[better]] = boxes[better], overlap[better]
        k += 1
        active = active[first[active] + k < end[active]]
    return np.where(overlaps >= IOU_THRESHOLD, best, -1)


def _overlap(found: np.ndarray, true: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """IoU row by row. Mostly inside a crowd region counts as the least overlap that matches."""
    sides = np.minimum(found[:, 2:], true[:, 2:]) - np.maximum(found[:, :2], true[:, :2])
    shared = sides.clip(0).prod(axis=1)
    own, other = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (found, true))
    whole = np.where(crowd, own, own + other - shared)
    overlap = np.divide(shared, whole, out=np.zeros(len(shared)), where=shared > 0)
    return np.where(crowd, overlap.clip(max=IOU_THRESHOLD), overlap)


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]
