"""Ranks the labels that disagree with a detector which has not been trained on them."""

from typing import NamedTuple

import numpy as np

from detect.data import Results, Samples

KINDS = ("missing", "wrong_class", "spurious", "poor_box")
LIKELY = 0.5
"""The score from which a suspect is shown."""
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
    return []
