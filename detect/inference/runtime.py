"""What a detector needs of whatever runs its network. Nothing here imports JAX."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from detect import data
from detect.data.classes import match_classes
from detect.data.resize import Placement, preprocess
from detect.errors import UserError, suggest
from detect.structures import DEFAULT_THRESHOLD, Detections, as_size

PixelDetections = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One image's boxes in its own pixels, its scores and its labels, without padding."""


class Runtime(abc.ABC):
    """A function from a batch of resized images to their detections, with a model's metadata.

    Attributes:
        name: What it runs, for people to read.
        classes: The names of the labels that it gives.
        size: The input's height and width.
        nms: Every setting of `ops.nms`.
        threshold: The score that a prediction must pass by default.
        batch_size: How many images it does best to take at a time.
    """

    batch_size = 1

    def __init__(self, name: str, metadata: Mapping[str, Any]) -> None:
        self.name, self.classes = name, tuple(metadata["classes"])
        self.size, self.nms = as_size(metadata["image_size"]), dict(metadata["nms"])
        self.threshold = float(metadata.get("threshold", DEFAULT_THRESHOLD))
        self._resize = {key: x for key, x in metadata["resize"].items() if key != "fill"}

    @abc.abstractmethod
    def __call__(self, images: np.ndarray, threshold: float) -> Detections:
        """Finds what scores above `threshold` in uint8 RGB images of shape (n, h, w, 3)."""

    def stream(self, inputs: Iterator[np.ndarray], threshold: float) -> Iterator[Detections]:
        """Yields the detections of each resized image."""
        for image in inputs:
            yield Detections(*(x[0] for x in self(image[None], threshold)))

    def preprocess(self, image: Any) -> tuple[np.ndarray, Placement]:
        """Decodes anything that `data.decode` takes, and resizes it by the model's stored rule."""
        return preprocess(data.decode(image), self.size, **self._resize)


def chosen_labels(chosen: Sequence[str], classes: Sequence[str]) -> tuple[int, ...]:
    """Returns the labels of some of a model's classes, and refuses a name that it lacks."""
    if -1 in (labels := match_classes(chosen, classes).tolist()):
        unknown = chosen[labels.index(-1)]
        raise UserError(f"The model has no class {unknown!r}. {suggest(unknown, classes)}")
    return tuple(dict.fromkeys(labels))


def to_pixels(detections: Detections, placement: Placement) -> PixelDetections:
    """Maps one image's detections back onto it, and drops padding and boxes of no area."""
    boxes, scores, labels = map(np.asarray, detections)
    (rows,) = np.nonzero(labels >= 0)
    boxes = placement.to_pixels(boxes[rows])
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return boxes[has_area], scores[rows[has_area]], labels[rows[has_area]]
