"""Resizes an image to a model's input. Evaluation and prediction share this code."""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from detect.errors import UserError, suggest

MODES = ("stretch", "letterbox", "pad", "crop")
FILTERS = ("smooth", "linear", "darknet", "bicubic", "gaussian")
LETTERBOX_GREY = 128
FILLS = {"letterbox": LETTERBOX_GREY, "pad": 0}
"""The modes that add bars, with their colour."""


class Placement(NamedTuple):
    """How a model's input relates to the image that it was made from."""

    window: np.ndarray  # What the input shows: x1, y1, x2, y2 in fractions of the image.
    image_size: np.ndarray  # height, width

    def to_pixels(self, boxes: np.ndarray) -> np.ndarray:
        """Converts boxes from fractions of the input to pixels of the image, and clips them."""
        corners = self.window[:2] + boxes.reshape(-1, 2) * (self.window[2:] - self.window[:2])
        return (np.minimum(np.maximum(corners, 0), 1) * self.image_size[::-1]).reshape(-1, 4)


def preprocess(
    image: np.ndarray, size: tuple[int, int], *, mode: str = "stretch", filter: str = "smooth"
) -> tuple[np.ndarray, Placement]:
    """Resizes an RGB image to a model's input size, and returns it with its placement.

    Args:
        image: (height, width, 3) uint8.
        size: The input's (height, width).
        mode: "stretch" it; fit it inside grey bars ("letterbox"); fit it in the top left corner and
            "pad" it with black; or fill the input and "crop".
        filter: As for `resize`.
    """
    if mode not in MODES:
        raise UserError(f"There is no resize mode {mode!r}. {suggest(mode, MODES)}")
    (height, width), (top, left), placement = _layout(image.shape[:2], tuple(size), mode)
    pixels = resize(image, (height, width), filter)
    if mode in FILLS:
        bars = top, size[0] - height - top, left, size[1] - width - left
        pixels = cv2.copyMakeBorder(pixels, *bars, cv2.BORDER_CONSTANT, value=(FILLS[mode],) * 3)
    elif mode == "crop":
        pixels = pixels[top : top + size[0], left : left + size[1]]
    return pixels, placement


@functools.lru_cache(maxsize=1024)  # This holds the GIL, which the decoding threads share.
def _layout(
    image_size: tuple[int, ...], size: tuple[int, ...], mode: str
) -> tuple[list[int], list[int], Placement]:
    """Returns the scaled size, the padding or crop at the top and left, and the placement."""
    shape, target = np.array(image_size), np.array(size)
    scaled = target
    if mode != "stretch":
        ratios = target / shape
        side = ratios.argmin() if mode in FILLS else ratios.argmax()
        scaled = np.maximum(shape * target[side] // shape[side], 1)
    margin = np.zeros(2, int) if mode == "pad" else np.abs(target - scaled) // 2
    offset = -margin if mode == "letterbox" else margin
    window = np.concatenate([(offset / scaled)[::-1], ((offset + target) / scaled)[::-1]])
    window.flags.writeable = shape.flags.writeable = False
    return scaled.tolist(), margin.tolist(), Placement(window, shape)


def resize(image: np.ndarray, size: tuple[int, int], filter: str = "smooth") -> np.ndarray:
    """Stretches an image to (height, width).

    "linear" is OpenCV's bilinear filter, which skips pixels when it shrinks by more than two.
    "smooth" first halves the image by averaging until that no longer happens. "darknet" is
    bilinear with the corner pixels aligned. "bicubic" is Pillow's, and "gaussian" is
    scikit-image's, which blurs before a bilinear filter.
    """
    if filter not in FILTERS:
        raise UserError(f"There is no resize filter {filter!r}. {suggest(filter, FILTERS)}")
    if filter == "darknet":
        return _resize_with_aligned_corners(image, size)
    if filter == "bicubic":
        return np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling.BICUBIC))
    if filter == "gaussian" and (sigma := (image.shape[0] / size[0] - 1) / 2) > 0:
        image = cv2.GaussianBlur(image, (0, 0), sigma)
    while filter == "smooth":
        height, width = (
            (length + 1) // 2 if length > 2 * target else length
            for length, target in zip(image.shape[:2], size, strict=True)
        )
        if (height, width) == image.shape[:2]:
            break
        # At a factor of two, the bilinear filter is the mean of each pair.
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR)


def _resize_with_aligned_corners(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    for axis, length in enumerate(size):
        positions = np.linspace(0, image.shape[axis] - 1, length)
        before, after = (
            image.take(rounding(positions).astype(int), axis) for rounding in (np.floor, np.ceil)
        )
        weight = (positions % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        image = before * (1 - weight) + after * weight
    return np.rint(image).astype(np.uint8)
