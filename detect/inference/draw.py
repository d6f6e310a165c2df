"""Draws boxes and their captions on an image."""

import colorsys
import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

GOLDEN_RATIO = (1 + 5**0.5) / 2
MIN_FONT_SIZE = 11
MAX_HIDDEN = 0.25
"""A tag may cover this share of another object, or of another tag."""


def class_colour(label: int) -> str:
    """Returns a light colour, far in hue from those of the labels near it, as #rrggbb."""
    channels = colorsys.hsv_to_rgb((0.3 + label * GOLDEN_RATIO) % 1, 0.6, 1)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def place_tags(
    boxes: np.ndarray, sizes: Sequence[tuple[float, float]], bounds: tuple[float, float]
) -> list[list[float] | None]:
    """Returns the top left corner of the first boxes' tags, or None where one would hide too much.

    Each goes where it hides least of any box or earlier tag. `sizes` are the tags' and `bounds` the
    image's, as (width, height).
    """
    taken, places = np.array(boxes, float).reshape(-1, 4), list[list[float] | None]()
    for (x1, y1, x2, y2), size in zip(boxes.tolist(), sizes, strict=False):
        tops = (y1 - size[1], y1, y2, y2 - size[1])
        corners = np.array([(left, top) for left in (x1, x2 - size[0]) for top in tops])
        low = np.minimum(corners, np.subtract(bounds, size)).clip(0)[:, None]
        shared = np.minimum(low + size, taken[:, 2:]) - np.maximum(low, taken[:, :2])
        areas = (taken[:, 2:] - taken[:, :2]).prod(axis=1).clip(1)
        hidden = (shared.clip(0).prod(axis=2) / areas).max(axis=1)
        best = low[hidden.round(1).argmin(), 0]
        places.append(best.tolist() if hidden.min() <= MAX_HIDDEN else None)
        taken = np.vstack([taken, [*best, *(best + size)]]) if places[-1] else taken
    return places


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Loads matplotlib's DejaVu Sans, which covers far more scripts than Pillow's own font."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    folder = Path(package.origin).parent / "mpl-data" / "fonts" / "ttf"
    return ImageFont.truetype(folder / "DejaVuSans.ttf", size)


def draw_boxes(
    pixels: np.ndarray,
    boxes: np.ndarray,
    labels: Sequence[int] | np.ndarray,
    captions: Sequence[str],
    *,
    zoom: float = 1.0,
) -> Image.Image:
    """Draws pixel boxes on a copy of an RGB image, the first of them on top.

    The image is first resized by the factor `zoom`, so that captions stay sharp.
    """
    image = Image.fromarray(pixels)
    size = max(round(image.width * zoom), 1), max(round(image.height * zoom), 1)
    image, boxes = image.resize(size, Image.Resampling.BICUBIC), boxes * zoom
    if not len(boxes):
        return image
    # Letters grow with the image, but not so far that they bury small objects.
    font_size = min(max(size) / 50, np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1)) / 6)
    font_size = max(round(font_size), MIN_FONT_SIZE)
    pen, font, line = ImageDraw.Draw(image), _font(font_size), round(font_size / 7)

    captions = [" ".join(caption.split()) for caption in captions]
    sizes = [(font.getlength(caption) + 2 * line, sum(font.getmetrics())) for caption in captions]
    colours, places = [*map(class_colour, labels)], place_tags(boxes, sizes, size)
    for index in reversed(range(len(boxes))):
        pen.rectangle(boxes[index].tolist(), outline=colours[index], width=line)
    for index, place in reversed([*enumerate(places)]):
        if not place:
            continue
        (left, top), (width, height) = place, sizes[index]
        pen.rectangle((left, top, left + width, top + height), fill=colours[index])
        pen.text((left + line, top), captions[index], fill="black", font=font)
    return image
