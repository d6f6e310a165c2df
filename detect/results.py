"""Detections on a whole split, as they are scored and stored."""

from typing import NamedTuple

import numpy as np


class Results(NamedTuple):
    """One row for each detection, in any order. Equal scores keep that order."""

    rows: np.ndarray  # (k,) int, the picture's index in the truth
    boxes: np.ndarray  # (k, 4) x1, y1, x2, y2 in continuous pixels of the upright picture
    scores: np.ndarray  # (k,)
    labels: np.ndarray  # (k,) int, indices into the truth's classes

    def take(self, chosen: np.ndarray) -> "Results":
        """The detections at `chosen`, which holds indices or is a mask."""
        return Results(*(column[chosen] for column in self))
