"""What a metric needs to know of the true boxes."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np


class Truth(Protocol):
    """The columns of `detect.data.Samples` that scoring reads."""

    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def ids(self) -> Sequence[str | int]: ...
    @property
    def offsets(self) -> np.ndarray: ...
    @property
    def boxes(self) -> np.ndarray: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def difficult(self) -> np.ndarray: ...
    @property
    def crowd(self) -> np.ndarray: ...
    @property
    def areas(self) -> np.ndarray: ...
    @property
    def image_labels(self) -> np.ndarray: ...


def picture_of_each_box(truth: Truth) -> np.ndarray:
    return np.repeat(np.arange(len(truth.ids)), np.diff(truth.offsets))
