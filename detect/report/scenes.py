"""Thumbnails with boxes drawn on them, as plain JSON and as SVG. Their captions stay text."""

import base64
import io
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath
from typing import TypedDict

import numpy as np
from PIL import Image

from detect.common.progress import log
from detect.data import Samples, decode
from detect.data.resize import resize
from detect.errors import UserError
from detect.inference.draw import class_colour, place_tags
from detect.report.markup import Html, tag

MAX_SIDE = 480
"""The maximum long side of a thumbnail, in pixels."""
DISPLAY_SIDE = 280
"""Its approximate long side on screen, in the units of its captions."""
MAX_MARKS = 300
MAX_CAPTIONS = 8
"""A view with more marks than this shows only the captions of highlighted ones."""


class Mark(TypedDict):
    """A box drawn on a scene."""

    box: list[float]  # Corners, as fractions of the image.
    caption: str
    colour: str
    note: str  # Shown on hover, after the caption.
    stress: bool  # Whether it is highlighted.


class Scene(TypedDict):
    """A thumbnail that is embedded in a page, with its boxes."""

    name: str
    verdict: str  # Shown in bold before the name.
    jpeg: str  # In base 64.
    size: list[int]  # height, width
    views: list[list[Mark]]  # Each is drawn on its own copy of the image, side by side.


def mark(box: np.ndarray, caption: str, colour: str, note: str = "", stress: bool = False) -> Mark:
    """Makes a mark from plain JSON types."""
    corners = box.astype(float).round(4).tolist()
    return Mark(box=corners, caption=caption, colour=colour, note=note, stress=bool(stress))


def class_marks(boxes: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> list[Mark]:
    """Makes a mark for each box, with the name and colour of its class."""
    pairs = zip(boxes, labels, strict=True)
    return [mark(box, classes[label], class_colour(label)) for box, label in pairs]


def scene(pixels: np.ndarray, source: object, verdict: str, *views: list[Mark]) -> Scene:
    """Shrinks and compresses an RGB image, and names it after the file name of `source`."""
    shrink = min(MAX_SIDE / max(pixels.shape), 1)
    height, width = (max(round(side * shrink), 1) for side in pixels.shape[:2])
    file = io.BytesIO()
    Image.fromarray(resize(pixels, (height, width))).save(file, "JPEG", quality=80)
    return Scene(
        name=PurePath(str(source)).name,
        verdict=verdict,
        jpeg=base64.b64encode(file.getvalue()).decode("ascii"),
        size=[height, width],
        views=[sorted(view, key=lambda one: not one["stress"])[:MAX_MARKS] for view in views],
    )


def sample_scene(samples: Samples, row: int, verdict: str, *views: list[Mark]) -> Scene | None:
    """Makes the scene of one sample. Returns None if its image cannot be read."""
    if samples.pictures is None:
        return None
    try:
        pixels = decode(samples.pictures[row], longest=MAX_SIDE)
    except UserError as error:
        log.warning("Left out of the report: %s", error)
        return None
    return scene(pixels, samples.pictures[row], verdict, *views)


def gallery(scenes: Sequence[Scene], name: str) -> Html:
    """Lays out the scenes as a grid of figures. `name` must be unique on the page."""
    figures = (_figure(one, f"{name}-{index}") for index, one in enumerate(scenes))
    paired = any(len(one["views"]) > 1 for one in scenes)
    return tag("div", figures, class_="gallery paired" if paired else "gallery")


def _figure(scene: Scene, name: str) -> Html:
    height, width = (DISPLAY_SIDE * side / max(scene["size"]) for side in scene["size"])
    source = f"data:image/jpeg;base64,{scene['jpeg']}"
    image = tag("image", id=name, href=source, width=width, height=height)
    views = (
        tag(
            "svg",
            tag("use", href=f"#{name}") if index else image,
            _marks(view, width, height),
            viewBox=f"0 0 {width:g} {height:g}",
            role="img",
            aria_label=scene["name"],
        )
        for index, view in enumerate(scene["views"])
    )
    caption = tag("figcaption", tag("b", scene["verdict"]), " ", scene["name"])
    return tag("figure", tag("div", views), caption, class_="scene")


def _marks(view: list[Mark], width: float, height: float) -> list[Html]:
    boxes = np.reshape([one["box"] for one in view], (-1, 4)) * (width, height, width, height)
    outlines = []
    for one, (x1, y1, x2, y2) in zip(view, boxes.tolist(), strict=True):
        title = tag("title", one["caption"], f": {one['note']}" if one["note"] else None)
        geometry = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
        outlines.append(tag("rect", title, **geometry, stroke=one["colour"], class_="box"))
    named = [one for one in view if one["stress"] or len(view) <= MAX_CAPTIONS][:MAX_CAPTIONS]
    captions = [_shortened(one["caption"], (width - 4) / 5.6) for one in named]
    # Only a browser knows how wide text is, so each caption is fitted to an estimate.
    lengths = [5.6 * _columns(text) for text in captions]
    places = place_tags(boxes, [(n + 4, 12) for n in lengths], (width, height))
    tags = []
    for one, caption, length, place in zip(named, captions, lengths, places, strict=True):
        if not place:
            continue
        x, y = place
        background = tag("rect", x=x, y=y, width=length + 4, height=12, fill=one["colour"])
        fit = {"textLength": length, "lengthAdjust": "spacingAndGlyphs"}
        tags.append(tag("g", background, tag("text", caption, x=x + 2, y=y + 9.2, **fit)))
    return outlines[::-1] + tags[::-1]


def _columns(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def _shortened(text: str, columns: float) -> str:
    """Cuts out the middle, since long names tend to differ at their ends."""
    keep = len(text) // 2
    while keep > 1 and _columns(text) > columns:
        keep -= 1
        text = f"{text[:keep]}\N{HORIZONTAL ELLIPSIS}{text[-keep:]}"
    return text
