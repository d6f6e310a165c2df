"""How much a person's labels of an image would add to a detector's own."""

import numpy as np

from detect.inference.prediction import Prediction
from detect.metrics.audit import centred

FLOOR = 0.25
"""Detections down to this share of the threshold are near enough to it to count."""


def expected_corrections(prediction: Prediction, threshold: float) -> float:
    """Estimates how many boxes must be added or removed, from the scores near the threshold.

    A detection at the threshold is as likely right as wrong, and so counts a half.
    """
    chances = centred(prediction.scores, threshold)
    return float(np.minimum(chances, 1 - chances).sum())
