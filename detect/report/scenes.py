"""Small pictures with boxes on them, as plain JSON and as SVG. Their captions stay text."""

import base64
import io
from collections.abc import Iterable
from typing import TypedDict

import numpy as np
from PIL import Image

from detect.report.markup import Html, tag

LONGEST = 480
"""The long side of a stored picture, at most, and of the space that it is drawn in."""
LETTER = 15
"""The height of a caption's letters in that space."""


class Mark(TypedDict):
    """A box on a scene."""

    box: list[float]  # Corners, as fractions of the picture.
    caption: str
    colour: str


class Scene(TypedDict):
    """A picture that travels inside a page."""

    caption: str
    jpeg: str  # In base 64.
    size: tuple[int, int]  # height, width
    views: list[list[Mark]]  # Each is drawn on its own copy of the picture, side by side.


def marks(boxes: np.ndarray, captions: Iterable[str], colours: Iterable[str]) -> list[Mark]:
    """One mark for each box, which is in fractions of the picture."""
    rows = zip(boxes.astype(float).round(4).tolist(), captions, colours, strict=True)
    return [Mark(box=box, caption=caption, colour=colour) for box, caption, colour in rows]


def scene(pixels: np.ndarray, caption: str, *views: list[Mark]) -> Scene:
    """An RGB picture, shrunk and compressed, with the marks of each view."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((LONGEST, LONGEST))
    image.save(file, "JPEG", quality=80)
    jpeg = base64.b64encode(file.getvalue()).decode("ascii")
    return Scene(caption=caption, jpeg=jpeg, size=(image.height, image.width), views=list(views))


def gallery(scenes: list[Scene], name: str) -> Html:
    """The scenes as a grid of figures. No other gallery on the page has this `name`."""
    figures = (_figure(one, f"{name}-{index}") for index, one in enumerate(scenes))
    return tag("div", figures, class_=f"gallery views-{len(scenes[0]['views'])}")


def _figure(scene: Scene, name: str) -> Html:
    height, width = (LONGEST * side / max(scene["size"]) for side in scene["size"])
    source = f"data:image/jpeg;base64,{scene['jpeg']}"
    first = tag("image", id=name, href=source, width=width, height=height)
    views = (
        tag(
            "svg",
            tag("use", href=f"#{name}") if index else first,
            (_mark(mark, width, height) for mark in reversed(view)),
            viewBox=f"0 0 {width:.1f} {height:.1f}",
            role="img",
        )
        for index, view in enumerate(scene["views"])
    )
    return tag("figure", tag("div", views), tag("figcaption", scene["caption"]), class_="scene")


def _mark(mark: Mark, width: float, height: float) -> Html:
    x1, y1, x2, y2 = (np.array(mark["box"]) * (width, height, width, height)).tolist()
    outline = tag("rect", x=x1, y=y1, width=x2 - x1, height=y2 - y1)
    # A browser alone knows how wide text is, so near the right edge it runs leftwards.
    overflows = x1 + 0.6 * LETTER * len(mark["caption"]) > width and x2 > width - x1
    caption = tag(
        "text",
        mark["caption"],
        x=x2 - 3 if overflows else x1 + 3,
        y=y1 - 5 if y1 > LETTER + 5 else y1 + LETTER + 1,
        text_anchor="end" if overflows else None,
        font_size=LETTER,
    )
    return tag("g", outline, caption, color=mark["colour"])
