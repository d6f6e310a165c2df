"""Ranks the labels that disagree with a detector which has not been trained on them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detect.data import Results, Samples
from detect.data.samples import to_offsets
from detect.metrics import voc
from detect.metrics.diagnosis import BACKGROUND_IOU, THRESHOLDS, Diagnosis

KINDS = ("missing", "wrong_class", "spurious", "poor_box")
LIKELY = 0.5
"""The score from which a suspect is shown."""
MIN_MISSING = 0.1
"""Missing labels that score less are not listed."""
GOOD_IOU, POOR_IOU = 0.75, 0.5
"""Between these, a label that overlaps its detection less and less becomes a poor box."""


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
    centred on its threshold of best F1.
    """
    diagnosis = Diagnosis.of(truth, results)
    threshold = THRESHOLDS[diagnosis.sweep().best]
    results = results.take(np.lexsort((-results.scores, results.rows)))
    results = results._replace(scores=centred(results.scores, threshold))
    # Finding nothing says little about a class that the detector often misses.
    found = diagnosis.truth_indices[diagnosis.true_positives]
    recalls = np.bincount(truth.labels[found], minlength=len(truth.classes))
    recalls = (recalls + 1) / (diagnosis.truth_counts + 2)

    ranked = []
    offsets = to_offsets(np.bincount(results.rows, minlength=len(truth)))
    for row in range(len(truth)):
        own = np.arange(*truth.offsets[row : row + 2])
        detections = results.take(np.arange(*offsets[row : row + 2]))
        boxes, labels, crowd = truth.boxes[own], truth.labels[own], truth.crowd[own]
        overlaps = voc.overlap(detections.boxes, boxes[:, None], crowd[:, None])
        is_nearest = overlaps >= overlaps.max(axis=0, initial=0)
        for i in np.flatnonzero(voc.is_evaluated(truth)[own]):
            near = is_nearest[i] & (overlaps[i] > BACKGROUND_IOU)
            label = Suspect(0, "", row, int(labels[i]), boxes[i])
            ranked.append(_judge(label, detections.take(near), overlaps[i, near], recalls))
        ranked += _missing(row, detections, overlaps.max(axis=0, initial=0))
    return ranked


def _judge(label: Suspect, near: Results, overlaps: np.ndarray, recalls: np.ndarray) -> Suspect:
    """Returns a label's likeliest fault, from the detections that overlap no other label more."""
    is_same, is_on_it = near.labels == label.label, overlaps >= POOR_IOU
    agreement = near.scores[is_same & is_on_it].max(initial=0)
    absence = 1 - near.scores.max(initial=0) ** 0.25
    faults = [label._replace(kind="spurious", score=recalls[label.label] * absence)]

    def blame(kind: str, scores: np.ndarray) -> None:
        if scores.any():
            best = scores.argmax()
            suggested = int(near.labels[best]), near.boxes[best]
            faults.append(
                Suspect(scores[best], kind, label.row, label.label, label.box, *suggested)
            )

    blame("wrong_class", near.scores * (~is_same & is_on_it) * (1 - agreement))
    misfit = np.clip((GOOD_IOU - overlaps) / (GOOD_IOU - POOR_IOU), 0, 1)
    fit = (near.scores * (1 - misfit))[is_same].max(initial=0)
    blame("poor_box", near.scores * is_same * misfit * (1 - fit))
    return max(faults, key=lambda fault: fault.score)


def _missing(row: int, detections: Results, overlaps: np.ndarray) -> Iterator[Suspect]:
    """Yields the detections that overlap no label much, one for each object."""
    scores = detections.scores * np.clip(1 - (overlaps / POOR_IOU) ** 2, 0, 1)
    while scores.max(initial=0) > MIN_MISSING:
        best = scores.argmax()
        box = detections.boxes[best]
        yield Suspect(scores[best], "missing", row, int(detections.labels[best]), box)
        scores[voc.overlap(detections.boxes, box, np.False_) > BACKGROUND_IOU * 3] = 0
        scores[best] = 0
