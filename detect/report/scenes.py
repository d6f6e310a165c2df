"""Small images with boxes on them, as plain JSON and as SVG. Their captions stay text."""

import base64
import io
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

LONGEST = 480
"""The long side of a stored image, at most."""
SHOWN_AT = 280
"""About its long side on a screen, in the units of its captions."""
MOST_MARKS = 300
MOST_CAPTIONS = 8
"""A view with more marks than this writes out the captions of stressed ones alone."""


class Mark(TypedDict):
    """A box on a scene."""

    box: list[float]  # Corners, as fractions of the image.
    caption: str
    colour: str
    note: str  # Shown under the pointer, after the caption.
    stress: bool


class Scene(TypedDict):
    """An image that travels inside a page."""

    name: str
    verdict: str
    jpeg: str  # In base 64.
    size: list[int]  # height, width
    views: list[list[Mark]]  # Each is drawn on its own copy of the image, side by side.


def mark(box: np.ndarray, caption: str, colour: str, note: str = "", stress: bool = False) -> Mark:
    """A mark in plain types."""
    corners = box.astype(float).round(4).tolist()
    return Mark(box=corners, caption=caption, colour=colour, note=note, stress=bool(stress))


def class_marks(boxes: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> list[Mark]:
    """Boxes with the names and colours of their classes."""
    pairs = zip(boxes, labels, strict=True)
    return [mark(box, classes[label], class_colour(label)) for box, label in pairs]


def scene(pixels: np.ndarray, source: object, verdict: str, *views: list[Mark]) -> Scene:
    """An RGB image, shrunk and compressed, under the file name of its `source`."""
    shrink = min(LONGEST / max(pixels.shape), 1)
    height, width = (max(round(side * shrink), 1) for side in pixels.shape[:2])
    file = io.BytesIO()
    Image.fromarray(resize(pixels, (height, width))).save(file, "JPEG", quality=80)
    return Scene(
        name=PurePath(str(source)).name,
        verdict=verdict,
        jpeg=base64.b64encode(file.getvalue()).decode("ascii"),
        size=[height, width],
        views=[sorted(view, key=lambda one: not one["stress"])[:MOST_MARKS] for view in views],
    )


def of_sample(samples: Samples, row: int, verdict: str, *views: list[Mark]) -> Scene | None:
    """The scene of one of the samples, if its image can be read. A page can do without it."""
    if samples.pictures is None:
        return None
    try:
        pixels = decode(samples.pictures[row], longest=LONGEST)
    except UserError as error:
        log.warning("Left out of the report: %s", error)
        return None
    return scene(pixels, samples.pictures[row], verdict, *views)


def gallery(scenes: Sequence[Scene], name: str) -> Html:
    """The scenes as a grid of figures. No other gallery on the page has this `name`."""
    figures = (_figure(one, f"{name}-{index}") for index, one in enumerate(scenes))
    paired = any(len(one["views"]) > 1 for one in scenes)
    return tag("div", figures, class_="gallery paired" if paired else "gallery")


def _figure(scene: Scene, name: str) -> Html:
    height, width = (SHOWN_AT * side / max(scene["size"]) for side in scene["size"])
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
    outlines = [
        tag(
            "rect",
            tag("title", one["caption"], one["note"] and f": {one['note']}"),
            x=x1,
            y=y1,
            width=x2 - x1,
            height=y2 - y1,
            stroke=one["colour"],
            class_="box",
        )
        for one, (x1, y1, x2, y2) in zip(view, boxes.tolist(), strict=True)
    ]
    named = [one for one in view if one["stress"] or len(view) <= MOST_CAPTIONS][:MOST_CAPTIONS]
    # Only a browser knows how wide text is, so each caption is fitted to an estimate.
    lengths = [min(5.6 * len(one["caption"]), SHOWN_AT - 4) for one in named]
    places = place_tags(boxes[: len(named)], [(n + 4, 12) for n in lengths], (width, height))
    tags = [
        tag(
            "g",
            tag("rect", x=x, y=y, width=length + 4, height=12, fill=one["colour"]),
            tag(
                "text",
                one["caption"],
                x=x + 2,
                y=y + 9.2,
                textLength=length,
                lengthAdjust="spacingAndGlyphs",
            ),
        )
        for one, length, (x, y) in zip(named, lengths, places, strict=True)
    ]
    return outlines[::-1] + tags[::-1]
