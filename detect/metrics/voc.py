"""Average precision by the rules of the PASCAL VOC devkit."""

from collections.abc import Callable, Iterator

import numpy as np

from detect.data import Results, Samples

IOU_THRESHOLD = 0.5

APFn = Callable[[np.ndarray, np.ndarray], float]
"""(recall, precision) -> average precision."""

# As in the devkit's Python port, which most published figures use. Three of these are one
# rounding error above their tenth, so a recall of exactly 0.3, 0.6 or 0.7 does not reach them.
_RECALL_POINTS = np.arange(0, 1.1, 0.1)
_MAX_PAIRS = 2**14


def eleven_point(recall: np.ndarray, precision: np.ndarray) -> float:
    """Computes VOC2007's AP: the mean interpolated precision at recalls 0, 0.1, ..., 1."""
    return float(precision_at(_RECALL_POINTS, recall, precision).mean())


def all_points(recall: np.ndarray, precision: np.ndarray) -> float:
    """Computes the AP of VOC2010 and later: the area under the interpolated precision."""
    return float(np.diff(recall, prepend=0.0) @ _envelope(precision))


def ap_function(metric: str) -> APFn:
    """Returns the function that computes a metric's AP at one IoU."""
    return eleven_point if metric == "voc07" else all_points


def precision_at(points: np.ndarray, recall: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Returns the best precision at or beyond each recall in `points`, or 0 if never reached."""
    return np.append(_envelope(precision), 0.0)[np.searchsorted(recall, points)]


def evaluate(truth: Samples, results: Results, average: APFn) -> tuple[np.ndarray, np.ndarray]:
    """Returns each class's AP and final recall, or NaN if it has no evaluated box."""
    results, truth_indices, overlaps = match(truth, results)
    true_positives = first_matches(truth_indices, overlaps >= IOU_THRESHOLD)
    truth_counts = np.bincount(truth.labels[is_evaluated(truth)], minlength=len(truth.classes))
    precisions, recalls = np.full((2, len(truth_counts)), np.nan)
    for label, recall, precision in pr_curves(results.labels, true_positives, truth_counts):
        precisions[label], recalls[label] = average(recall, precision), recall.max(initial=0)
    return precisions, recalls


def is_evaluated(truth: Samples) -> np.ndarray:
    """Returns a mask of the ground-truth boxes that are neither difficult nor crowd regions."""
    return ~(truth.difficult | truth.crowd)


def match(truth: Samples, results: Results) -> tuple[Results, np.ndarray, np.ndarray]:
    """Returns the detections, best first, with each one's ground-truth box (or -1) and IoU.

    A detection goes to the box of its class that it overlaps most, with no second choice. One that
    matches a difficult box or a crowd region is ignored, and is left out of the result.
    """
    true_keys = truth.rows * len(truth.classes) + truth.labels
    keys = results.rows * len(truth.classes) + results.labels
    truth_indices, overlaps = best_overlap(truth, true_keys, results.boxes, keys)
    ignored = (overlaps >= IOU_THRESHOLD) & ~np.append(is_evaluated(truth), True)[truth_indices]
    order = np.argsort(-results.scores, kind="stable")
    order = order[~ignored[order]]
    return results.take(order), truth_indices[order], overlaps[order]


def first_matches(truth_indices: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Returns a mask of the first eligible detection on each ground-truth box."""
    first = np.zeros(len(truth_indices), bool)
    _, positions = np.unique(truth_indices[eligible], return_index=True)
    first[np.flatnonzero(eligible)[positions]] = True
    return first


def pr_curves(
    labels: np.ndarray, true_positives: np.ndarray, truth_counts: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yields (label, recall, precision) after each detection, for each class with ground truth."""
    # NumPy sorts small integers by radix.
    order = np.argsort(labels.astype(np.min_scalar_type(len(truth_counts))), kind="stable")
    ends = np.cumsum(np.bincount(labels, minlength=len(truth_counts)))
    for label, of_class in enumerate(np.split(true_positives[order], ends[:-1])):
        if truth_counts[label]:
            correct = np.cumsum(of_class)
            yield label, correct / truth_counts[label], correct / np.arange(1, len(correct) + 1)


def best_overlap(
    truth: Samples, true_keys: np.ndarray, boxes: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ground-truth box with the same key that each box overlaps most, and their IoU.

    Ties go to the first box. The index is -1 if none overlaps.
    """
    order = np.argsort(true_keys, kind="stable")
    first, end = np.searchsorted(true_keys[order], [keys, keys + 1])
    best, overlaps = np.full(len(keys), -1), np.zeros(len(keys))
    # Boxes with equally many candidates are batched, in parts that fit the processor's cache.
    for count in np.unique((end - first)[end > first]):
        group = np.flatnonzero(end - first == count)
        for part in np.array_split(group, len(group) * count // _MAX_PAIRS + 1):
            candidates = order[first[part, None] + np.arange(count)]
            true = truth.boxes.take(candidates, axis=0)
            ious = overlap(boxes[part, None], true, truth.crowd[candidates])
            choice = np.arange(len(part)), ious.argmax(axis=1)
            best[part], overlaps[part] = candidates[choice], ious[choice]
    return np.where(overlaps > 0, best, -1), overlaps


def overlap(boxes: np.ndarray, true: np.ndarray, crowd: np.ndarray | bool = False) -> np.ndarray:
    """Computes broadcast IoU. For a crowd region it is the box's fraction inside, capped at 0.5."""
    (x1, y1, x2, y2), (u1, v1, u2, v2) = np.moveaxis(boxes, -1, 0), np.moveaxis(true, -1, 0)
    width, height = np.minimum(x2, u2) - np.maximum(x1, u1), np.minimum(y2, v2) - np.maximum(y1, v1)
    intersection, area = width.clip(0) * height.clip(0), (x2 - x1) * (y2 - y1)
    union = np.where(crowd, area, area + (u2 - u1) * (v2 - v1) - intersection)
    iou = np.divide(intersection, union, out=np.zeros(union.shape), where=intersection > 0)
    return np.minimum(iou, IOU_THRESHOLD, out=iou, where=crowd)


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]
