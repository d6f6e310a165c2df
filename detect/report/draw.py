"""Boxes and their captions, drawn on a picture."""

import colorsys
import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

GOLDEN_RATIO = (1 + 5**0.5) / 2


def class_colour(label: int) -> tuple[int, int, int]:
    """A light colour, far in hue from those of the labels near it."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + label * GOLDEN_RATIO) % 1, 0.65, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's DejaVu Sans, which covers far more scripts than Pillow's own font."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    folder = Path(package.origin).parent / "mpl-data" / "fonts" / "ttf"
    return ImageFont.truetype(folder / "DejaVuSans.ttf", size)


def draw_boxes(
    picture: np.ndarray,
    boxes: np.ndarray,
    labels: Sequence[int] | np.ndarray,
    captions: Sequence[str],
    *,
    at_least: int = 0,
) -> Image.Image:
    """A copy of an RGB picture with pixel boxes on it, the first of them on top.

    A picture whose long side is under `at_least` is enlarged to that, so that captions fit.
    """
    image = Image.fromarray(picture)
    zoom = max(at_least / max(image.size), 1)
    width, height = round(image.width * zoom), round(image.height * zoom)
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    pen, side = ImageDraw.Draw(image), max(width, height)
    font, line = _font(max(10, round(side / 50))), max(1, round(side / 300))

    items = list(zip((boxes * zoom).tolist(), map(class_colour, labels), captions, strict=True))[
        ::-1
    ]
    for box, colour, _ in items:
        pen.rectangle(box, outline=colour, width=line)
    for (x, y, *_), colour, caption in items:
        caption = " ".join(caption.split())
        tag_width, tag_height = font.getlength(caption) + 2 * line, sum(font.getmetrics())
        left, top = max(min(x, width - tag_width), 0), y - tag_height if y >= tag_height else y
        pen.rectangle((left, top, left + tag_width, top + tag_height), fill=colour)
        pen.text((left + line, top), caption, fill="black", font=font)
    return image
