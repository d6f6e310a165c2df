"""Turns the shapes that labelling tools draw into upright boxes."""

import math
from collections.abc import Hashable, Sequence

from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Box, Object, RawImage


def enclosing_box(xs: Sequence[float], ys: Sequence[float]) -> Box:
    return min(xs), min(ys), max(xs), max(ys)


def centred_box(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotated_box(box: Box, degrees: float) -> Box:
    """Returns the bounds of a box after it has turned about its centre."""
    x1, y1, x2, y2 = box
    cos, sin = _cos_sin(degrees)
    width, height = abs(x2 - x1), abs(y2 - y1)
    size = width * cos + height * sin, width * sin + height * cos
    return centred_box((x1 + x2) / 2, (y1 + y2) / 2, *size)


def ellipse_box(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Box:
    """Returns the bounds of an ellipse after it has turned about its centre."""
    cos, sin = _cos_sin(degrees)
    width = 2 * math.hypot(radius_x * cos, radius_y * sin)
    height = 2 * math.hypot(radius_x * sin, radius_y * cos)
    return centred_box(x, y, width, height)


def add_parts(raw: RawImage, parts: Sequence[tuple[Object, Hashable]], findings: Findings) -> None:
    """Adds (shape, group) pairs to an image. Shapes of one class in one group are one object."""
    positions: dict[tuple[str, Hashable], int] = {}
    for part, group in parts:
        if group is None or (part.name, group) not in positions:
            positions[part.name, group] = len(raw.objects)
            raw.objects.append(part)
            continue
        position = positions[part.name, group]
        corners = raw.objects[position].box + part.box
        box = enclosing_box(corners[::2], corners[1::2])
        raw.objects[position] = raw.objects[position]._replace(box=box)
        findings.add("merged_part", raw)


def _cos_sin(degrees: float) -> tuple[float, float]:
    angle = math.radians(degrees)
    return abs(math.cos(angle)), abs(math.sin(angle))
