"""Ranks the labels that disagree with a detector which has not been trained on them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detect.data import Results, Samples
from detect.data.samples import to_offsets
from detect.metrics import voc
from detect.metrics.diagnosis import BACKGROUND_IOU, Diagnosis
from detect.structures import DEFAULT_THRESHOLD

KINDS = ("missing", "wrong_class", "spurious", "poor_box")
LIKELY = 0.75
"""The score from which a suspect is shown."""
MIN_MISSING = 0.1
"""Missing labels that score less are not listed."""
FAINT, TRACE = 0.05, 0.0125
"""The scores at which a detection half convinces: that a label is wrong, and that its box is not
empty."""
LOOSENESS = 0.25
"""A box is surely poor if its IoU is this far below the lower quartile of the data's boxes."""
SAME_OBJECT_IOU = 0.3


class Suspect(NamedTuple):
    """A label that may be wrong or, if it is missing, the detection that has none."""

    score: float
    kind: str
    row: int
    label: int
    box: np.ndarray
    suggested_label: int | None = None
    suggested_box: np.ndarray | None = None


def centred(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Scales the odds of scores so that the threshold becomes one half."""
    odds = scores * (1 - threshold)
    return odds / np.maximum(odds + (1 - scores) * threshold, 1e-12)


def suspects(truth: Samples, results: Results) -> list[Suspect]:
    """Returns every label under its likeliest fault, and the detections that no label is near.

    Scores run from 0 to 1. They are comparable between detectors, since each one's own are first
    centred on its threshold of best F1, and its usual mistakes count for less.
    """
    habits = _Habits.of(Diagnosis.of(truth, results))
    results = results._replace(scores=centred(results.scores, habits.threshold))
    results = results.take(np.argsort(results.rows, kind="stable"))
    offsets = to_offsets(np.bincount(results.rows, minlength=len(truth)))
    is_judged, ranked = voc.is_evaluated(truth), []
    for row in range(len(truth)):
        own = np.arange(*truth.offsets[row : row + 2])
        detections = results.take(np.arange(*offsets[row : row + 2]))
        overlaps = voc.overlap(detections.boxes, truth.boxes[own, None], truth.crowd[own, None])
        greatest = overlaps.max(axis=0, initial=0)
        for index, overlap in zip(own, overlaps, strict=True):
            if is_judged[index]:
                near = (overlap == greatest) & (overlap > BACKGROUND_IOU)
                label = Suspect(0, "", row, int(truth.labels[index]), truth.boxes[index])
                ranked.append(_judge(label, detections.take(near), overlap[near], habits))
        ranked += _missing(row, detections, greatest)
    return ranked


class _Habits(NamedTuple):
    """How a detector fares on the labels as a whole, most of which are right."""

    threshold: float
    recalls: np.ndarray  # Of each class, at any score.
    confusions: dict[tuple[int, int], float]  # The share of a class that is taken for another.
    usual_iou: float

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "_Habits":
        truth, hits = diagnosis.truth, diagnosis.true_positives
        threshold, counts = (
            diagnosis.best_threshold() or DEFAULT_THRESHOLD,
            diagnosis.truth_counts + 2,
        )
        found = diagnosis.truth_indices[hits]
        recalls = (np.bincount(truth.labels[found], minlength=len(counts)) + 1) / counts
        pairs = diagnosis.above(threshold).confusions().tolist()
        confusions = {(true, other): n / counts[true] for true, other, n in pairs}
        overlaps = voc.overlap(diagnosis.results.boxes[hits], truth.boxes[found])
        usual_iou = min(np.quantile(overlaps, 0.25), 0.75) if hits.any() else voc.IOU_THRESHOLD
        return cls(threshold, recalls, confusions, usual_iou)


def _judge(label: Suspect, near: Results, overlaps: np.ndarray, habits: _Habits) -> Suspect:
    """Returns a label's likeliest fault, from the detections that overlap no other label more."""
    is_same, is_on_it = near.labels == label.label, overlaps >= voc.IOU_THRESHOLD
    absence = 1 / (1 + near.scores.max(initial=0) / TRACE)
    faults = [label._replace(kind="spurious", score=habits.recalls[label.label] * absence)]

    def blame(kind: str, against: np.ndarray, support: np.ndarray, trust: np.ndarray) -> None:
        """Weighs the strongest detection against the label with the strongest one for it."""
        if (evidence := near.scores * against).any():
            best, agreement = evidence.argmax(), (near.scores * support).max()
            score = trust[best] * evidence[best] / (evidence[best] + agreement + FAINT)
            suggested = {
                "suggested_label": int(near.labels[best]),
                "suggested_box": near.boxes[best],
            }
            faults.append(label._replace(kind=kind, score=score, **suggested))

    confused = np.array([habits.confusions.get((label.label, x), 0) for x in near.labels.tolist()])
    blame("wrong_class", ~is_same & is_on_it, is_same & is_on_it, 1 - confused)
    misfit = np.clip((habits.usual_iou - overlaps) / LOOSENESS, 0, 1)
    blame("poor_box", is_same * misfit, is_same * (1 - misfit), misfit * near.scores**0.25)
    return max(faults, key=lambda fault: fault.score)


def _missing(row: int, detections: Results, overlaps: np.ndarray) -> Iterator[Suspect]:
    """Yields the detections that overlap no label much, one for each object."""
    scores = detections.scores * np.clip(1 - (overlaps / voc.IOU_THRESHOLD) ** 2, 0, 1)
    while scores.max(initial=0) > MIN_MISSING:
        best = scores.argmax()
        box = detections.boxes[best]
        yield Suspect(scores[best], "missing", row, int(detections.labels[best]), box)
        scores[best] = scores[voc.overlap(detections.boxes, box) > SAME_OBJECT_IOU] = 0
