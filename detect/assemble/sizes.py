"""Chooses the input's size, and that of training crops, from the sizes of the objects."""

import numpy as np

from detect.assemble.anchors import without_ignored
from detect.assemble.config import Config
from detect.data import Samples
from detect.structures import as_size

MULTIPLE = 32
SMALL_OBJECT_PIXELS = 40
"""The input is made large enough to give the median object of the smallest class this side."""
LEAST_OBJECT_PIXELS, MAX_SIDE = 16, 1280
FINE_GRID_BELOW = 48
"""Objects with a smaller side than this need a grid at stride 8."""
SHAPES_COVERED = 0.95
"""A letterboxed input is as narrow as it can be without shrinking more than the rest of images."""
OBJECTS_COVERED = 0.9
"""A crop is wide and tall enough for this share of each class's objects."""


def image_size(config: Config, samples: Samples, sides: tuple[int, int]) -> int | list[int]:
    """Returns a side or, if images keep their shape, a rectangle that suits them.

    The long side is within `sides`, unless objects would vanish and training takes crops, whose
    cost does not grow with the input.
    """
    # Enlarging the images beyond their own size would show nothing new.
    native = float(np.median(samples.sizes.max(axis=1)))
    small = _small_object_side(samples)
    wanted = np.clip(min(SMALL_OBJECT_PIXELS / small, native), *sides)
    if config["train"]["crop_size"] != []:
        wanted = max(wanted, min(LEAST_OBJECT_PIXELS / small, native, MAX_SIDE))
    side = MULTIPLE * max(round(wanted * config["data"]["resolution"] / MULTIPLE), 1)
    if config["model"]["resize"].get("mode") != "letterbox":
        return side
    shapes = samples.sizes / samples.sizes.max(axis=1, keepdims=True)
    return _round_up(side * np.quantile(shapes, SHAPES_COVERED, axis=0, method="higher"))


def crop_size(config: Config, samples: Samples, least: int) -> list[int]:
    """Returns the smallest (height, width), from `least` up, that shows most objects whole."""
    samples, whole = without_ignored(samples), np.array(as_size(config["model"]["image_size"]))
    zoom = (whole / samples.sizes).min(axis=1, keepdims=True)[samples.rows]
    sides = (samples.boxes[:, 2:] - samples.boxes[:, :2])[:, ::-1] * zoom
    crop = np.full(2, least)
    for label in np.unique(samples.labels):
        usual = np.quantile(sides[samples.labels == label], OBJECTS_COVERED, axis=0)
        crop = np.maximum(crop, usual)
    return _round_up(np.minimum(crop, whole))


def stride(samples: Samples, size: int | list[int]) -> int:
    """Chooses a grid on which a small object spans a few cells, or it would be located poorly."""
    pixels = _small_object_side(samples) * max(as_size(size))
    return 8 if pixels < FINE_GRID_BELOW else 16


def _small_object_side(samples: Samples) -> float:
    """Returns the median side of the smallest class's objects, over the image's long side."""
    samples = without_ignored(samples)
    areas = (samples.boxes[:, 2:] - samples.boxes[:, :2]).prod(axis=1)
    sides = np.sqrt(areas) / samples.sizes.max(axis=1)[samples.rows]
    medians = (np.median(sides[samples.labels == label]) for label in np.unique(samples.labels))
    return min(medians, default=1)


def _round_up(sides: np.ndarray) -> list[int]:
    return (MULTIPLE * np.ceil(sides.round() / MULTIPLE).clip(1).astype(int)).tolist()
