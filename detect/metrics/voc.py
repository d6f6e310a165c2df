"""Average precision by the rules of the PASCAL VOC devkit."""

from collections.abc import Callable, Iterator

import numpy as np

from detect.data import Results, Samples

IOU_THRESHOLD = 0.5

Average = Callable[[np.ndarray, np.ndarray], float]
"""(recall, precision) -> average precision."""

# As in the Python port of the devkit, behind most published figures. Three of these lie one
# rounding error above their tenth, so a recall of exactly 0.3, 0.6 or 0.7 does not reach them.
_RECALL_POINTS = np.arange(0, 1.1, 0.1)
_PAIRS_AT_ONCE = 2**14


def eleven_point(recall: np.ndarray, precision: np.ndarray) -> float:
    """VOC2007: the mean over recalls 0, 0.1, ..., 1 of the best precision there or beyond."""
    return float(precision_at(_RECALL_POINTS, recall, precision).mean())


def all_points(recall: np.ndarray, precision: np.ndarray) -> float:
    """VOC2010 and later: the area under the envelope of the precision."""
    return float(np.diff(recall, prepend=0.0) @ _envelope(precision))


def average_of(metric: str) -> Average:
    """How a metric averages precision at one IoU."""
    return eleven_point if metric == "voc07" else all_points


def precision_at(points: np.ndarray, recall: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The best precision at each of these recalls or beyond, or 0 where it is never reached."""
    return np.append(_envelope(precision), 0.0)[np.searchsorted(recall, points)]


def evaluate(truth: Samples, results: Results, average: Average) -> tuple[np.ndarray, np.ndarray]:
    """Each class's average precision and final recall, or NaN if it has no box that counts."""
    results, objects, overlaps = match(truth, results)
    hits = first_claims(objects, overlaps >= IOU_THRESHOLD)
    wanted = np.bincount(truth.labels[counted(truth)], minlength=len(truth.classes))
    precisions, recalls = np.full((2, len(wanted)), np.nan)
    for label, recall, precision in curves(results.labels, hits, wanted):
        precisions[label], recalls[label] = average(recall, precision), recall.max(initial=0)
    return precisions, recalls


def counted(truth: Samples) -> np.ndarray:
    """Which true boxes must be found: all but difficult ones and crowd regions."""
    return ~(truth.difficult | truth.crowd)


def match(truth: Samples, results: Results) -> tuple[Results, np.ndarray, np.ndarray]:
    """The detections that count, best first, each with its true box (or -1) and their overlap.

    A detection goes to the box of its class that it overlaps most, with no second choice. One that
    matches a difficult box or a crowd region is neither hit nor miss, and is left out.
    """
    count = len(truth.classes)
    objects, overlaps = closest(
        truth,
        truth.rows * count + truth.labels,
        results.boxes,
        results.rows * count + results.labels,
    )
    ignored = (overlaps >= IOU_THRESHOLD) & ~np.append(counted(truth), True)[objects]
    order = np.argsort(-results.scores, kind="stable")
    order = order[~ignored[order]]
    return results.take(order), objects[order], overlaps[order]


def first_claims(objects: np.ndarray, claims: np.ndarray) -> np.ndarray:
    """Which detections, among those where `claims` is true, are the first on their true box."""
    first = np.zeros(len(objects), bool)
    first[np.flatnonzero(claims)[np.unique(objects[claims], return_index=True)[1]]] = True
    return first


def curves(
    labels: np.ndarray, hits: np.ndarray, wanted: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each class with `wanted` boxes, the recall and precision after each of its detections."""
    # NumPy sorts small integers by radix.
    order = np.argsort(labels.astype(np.min_scalar_type(len(wanted))), kind="stable")
    ends = np.cumsum(np.bincount(labels, minlength=len(wanted)))
    for label, own in enumerate(np.split(hits[order], ends[:-1])):
        if wanted[label]:
            found = np.cumsum(own)
            yield label, found / wanted[label], found / np.arange(1, len(found) + 1)


def closest(
    truth: Samples, true_keys: np.ndarray, boxes: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The true box with the same key that each box overlaps most, and that overlap.

    It is the first on ties, and -1 if none overlaps.
    """
    order = np.argsort(true_keys, kind="stable")
    first, end = np.searchsorted(true_keys[order], [keys, keys + 1])
    best, overlaps = np.full(len(keys), -1), np.zeros(len(keys))
    # Boxes with equally many candidates go together, in parts that fit the processor's cache.
    for count in np.unique((end - first)[end > first]):
        group = np.flatnonzero(end - first == count)
        for part in np.array_split(group, len(group) * count // _PAIRS_AT_ONCE + 1):
            candidates = order[first[part, None] + np.arange(count)]
            true = truth.boxes.take(candidates, axis=0)
            overlap = _overlap(boxes[part, None], true, truth.crowd[candidates])
            choice = np.arange(len(part)), overlap.argmax(axis=1)
            best[part], overlaps[part] = candidates[choice], overlap[choice]
    return np.where(overlaps > 0, best, -1), overlaps


def _overlap(found: np.ndarray, true: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """IoU, broadcast. Mostly inside a crowd region counts as the least overlap that matches."""
    (x1, y1, x2, y2), (u1, v1, u2, v2) = np.moveaxis(found, -1, 0), np.moveaxis(true, -1, 0)
    width, height = np.minimum(x2, u2) - np.maximum(x1, u1), np.minimum(y2, v2) - np.maximum(y1, v1)
    shared, own = width.clip(0) * height.clip(0), (x2 - x1) * (y2 - y1)
    whole = np.where(crowd, own, own + (u2 - u1) * (v2 - v1) - shared)
    overlap = np.divide(shared, whole, out=np.zeros(shared.shape), where=shared > 0)
    return np.minimum(overlap, IOU_THRESHOLD, out=overlap, where=crowd)


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]
