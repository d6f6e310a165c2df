"""Notices stored detections that score badly because they and the data count differently.

A low score proves nothing, since a detector may be poor. The evidence is that the same detections
find the true boxes when their ids or numbers are read in another way.
"""

from collections.abc import Sequence

import numpy as np

from detect.data.classes import COCO_IDS
from detect.data.ingest.conventions import Convention, wrong_convention
from detect.data.results import UNKNOWN, ImageIndex, Results, labels_by_id
from detect.data.samples import Samples

_SAMPLE_SIZE = 500  # Only so many of the best-scored detections are compared.
_TOLERANCE = 0.2  # A box is found if each edge is off by no more than this share of its side.
# Another reading must gain this many boxes, this share of them, and this many for each one lost.
_MIN_COUNT, _MIN_SHARE, _MIN_RATIO = 3, 0.25, 4

_SHIFTS = {-1: "lower", 1: "higher"}


def fits_well(results: Results, truth: Samples) -> bool:
    """Tells whether detections find enough of the true boxes to rule out chance."""
    return _is_many(len(_found(results, truth)), results, truth)


def fits_better(other: Results, given: Results, truth: Samples) -> bool:
    """Tells whether another reading of the same detections is clearly the right one."""
    best = _best(given)
    other, given = other.take(best), given.take(best)
    differs = (other.rows != given.rows) | (other.labels != given.labels)
    differs |= (other.boxes != given.boxes).any(axis=1)
    if differs.sum() < min(_MIN_COUNT, len(best)):
        return False
    other, given = other.take(differs), given.take(differs)
    theirs, ours = _found(other, truth), _found(given, truth)
    gained, lost = len(theirs - ours), len(ours - theirs)
    return _is_many(gained, other, truth) and gained >= _MIN_RATIO * lost


def fits_split(other: Results, split: Samples, given: Results, truth: Samples) -> bool:
    """Tells whether detections clearly belong to `split`, as `other`, and not to `truth`."""
    if (other.rows < 0).any() or not fits_well(other, split):
        return False
    return len(_found(other, split)) >= _MIN_RATIO * len(_found(given, truth))


def wrong_image_ids(ids: Sequence[str], given: Results, truth: Samples) -> str | None:
    """Returns how the detections' image ids are counted, if that is not the data's way."""
    images = ImageIndex(truth)
    for shift, word in _SHIFTS.items():
        rows = images.by_id([_shifted(id_, -shift) for id_ in ids])
        if (rows >= 0).all() and fits_better(given._replace(rows=rows), given, truth):
            return f"the image ids are one {word} than the data's. Write the data's own ids."
    return None


def wrong_categories(ids: Sequence[str], given: Results, truth: Samples) -> str | None:
    """Returns how the detections' category ids are counted, if that is not the data's way."""
    if len(ids) == 1 and given.labels[0] != UNKNOWN:
        return None  # One detection of a wrong class is no pattern.
    readings = {}
    distinct, best = set(ids), _best(given)
    sample = given.take(best)
    for cause, labels in _other_numberings(labels_by_id(truth)).items():
        if distinct <= labels.keys():
            readings[cause] = sample._replace(labels=np.array([labels[ids[k]] for k in best]))
    if not readings:
        return None
    cause = max(readings, key=lambda cause: len(_found(readings[cause], truth)))
    if fits_better(readings[cause], sample, truth):
        return f"The category ids {cause}. Write the data's own ids."
    if (given.labels == UNKNOWN).any():
        return f"Perhaps the category ids {cause}."
    return None


def wrong_boxes(given: Results, truth: Samples, convention: Convention) -> str | None:
    """Returns why the detections' boxes are not in their format's convention, if they are not."""
    sample = given.take(_best(given))
    first, second = sample.boxes[:, :2], sample.boxes[:, 2:]
    if convention is Convention.TOP_LEFT:
        second = second - first
    boxes = {
        f"corners, {Convention.CORNERS.value}": np.hstack([first, second]),
        Convention.TOP_LEFT.value: np.hstack([first, first + second]),
        Convention.CENTRE.value: np.hstack([first - second / 2, first + second / 2]),
        "y before x": sample.boxes[:, [1, 0, 3, 2]],
    }
    readings = {written: sample._replace(boxes=other) for written, other in boxes.items()}
    counts = {written: len(_found(other, truth)) for written, other in readings.items()}
    written = max(counts, key=counts.__getitem__)
    is_miswritten = fits_better(readings[written], sample, truth)
    if not is_miswritten and fits_well(sample, truth):
        return None

    # A poor detector's boxes leave their images too, so that counts only with the truth's support.
    sizes = truth.sizes[given.rows]
    if not is_miswritten and counts[written] <= 2 * len(_found(sample, truth)):
        sizes = np.full(sizes.shape, np.inf)
    if cause := wrong_convention(given.boxes, sizes, convention):
        return cause
    if is_miswritten:
        return (
            f"the boxes find their objects only when read as {written}. That is the wrong "
            f"convention for this format. Export them again as {convention.value}."
        )
    return None


def _found(results: Results, truth: Samples) -> set[int]:
    """Returns the true boxes that lie under one of the best-scored detections of their class."""
    found: set[int] = set()
    for row, box, _, label in zip(*results.take(_best(results)), strict=True):
        if row >= 0:
            span = slice(*truth.offsets[row : row + 2])
            boxes = truth.boxes[span]
            slack = _TOLERANCE * (boxes[:, [2, 3, 2, 3]] - boxes[:, [0, 1, 0, 1]])
            is_near = (np.abs(boxes - box) <= slack).all(axis=1) & (truth.labels[span] == label)
            found.update((span.start + np.flatnonzero(is_near)).tolist())
    return found


def _is_many(found: int, results: Results, truth: Samples) -> bool:
    possible = min(len(results.rows), len(truth.boxes), _SAMPLE_SIZE)
    return found >= max(1, min(_MIN_COUNT, possible), _MIN_SHARE * possible)


def _best(results: Results) -> np.ndarray:
    return np.argsort(-results.scores, kind="stable")[:_SAMPLE_SIZE]


def _shifted(id_: str, shift: int) -> str:
    return str(int(id_) + shift) if id_.isdecimal() and len(id_) < 20 else id_


def _other_numberings(labels: dict[str, int]) -> dict[str, dict[str, int]]:
    """Returns the labels by id as other tools count them, each under its description."""
    in_order = list(labels.values())
    numberings = {}
    for start in (0, 1):
        cause = f"count the {len(labels)} classes in order from {start}"
        numberings[cause] = {str(id_): label for id_, label in enumerate(in_order, start)}
    for shift, word in _SHIFTS.items():
        shifted = {_shifted(id_, shift): label for id_, label in labels.items()}
        numberings[f"are one {word} than the data's"] = shifted
    if len(labels) == len(COCO_IDS):
        cause = "are COCO's original ones, which run to 90 with gaps"
        numberings[cause] = dict(zip(map(str, COCO_IDS), in_order, strict=True))
    return numberings
