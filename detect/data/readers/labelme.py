"""LabelMe: one JSON file per image, which may also embed the image."""

import base64
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawDataset, RawImage, stated_size
from detect.data.parsing import read_json, to_bool, to_floats
from detect.data.readers.shapes import add_parts, enclosing_box
from detect.errors import UserError

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NOT_OBJECTS = ("__ignore__", "_background_")


@dataclass(frozen=True)
class EmbeddedImage:
    """The copy of an image inside its label file, used when the image file is not found."""

    path: Path

    def read_bytes(self) -> bytes:
        return base64.b64decode(str(read_json(self.path)["imageData"]))

    def __str__(self) -> str:
        return f"{self.path} (imageData)"


def parse(document: dict, path: Path, findings: Findings) -> RawDataset:
    raw = RawImage(
        id=path.stem,
        origin=path,
        name=str(document.get("imagePath") or ""),
        size=stated_size(document.get("imageHeight"), document.get("imageWidth")),
        image=EmbeddedImage(path) if document.get("imageData") else None,
    )
    parts = []
    for index, shape in enumerate(document["shapes"], 1):
        try:
            if part := _parse_shape(shape, raw, findings):
                group = shape.get("group_id")
                parts.append((part, None if group in (None, "") else str(group)))
        except UserError as error:
            findings.refuse(f"{path}, shape {index}: {error}")
    add_parts(raw, parts, findings)
    return RawDataset("labelme", [raw])


def _parse_shape(shape: Any, raw: RawImage, findings: Findings) -> Object | None:
    label = shape.get("label") if isinstance(shape, dict) else None
    if label is None or not (name := class_name(str(label))):
        raise UserError("the label is missing.")
    kind, points = str(shape.get("shape_type") or "polygon").lower(), shape.get("points")
    if kind in _WITHOUT_AREA or name in _NOT_OBJECTS:
        findings.add("shape_without_area" if kind in _WITHOUT_AREA else "ignore_region", raw)
        return None
    if not isinstance(points, list) or len(points) < 2 or not all(map(_is_pair, points)):
        raise UserError("points must be two or more pairs [x, y].")
    values = to_floats([value for point in points for value in point], "a coordinate")
    xs, ys = values[::2], values[1::2]
    if kind == "circle":  # Its centre, and a point on its edge.
        radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
        xs, ys = [xs[0] - radius, xs[0] + radius], [ys[0] - radius, ys[0] + radius]
    if kind != "rectangle":
        findings.add("shape_to_box", raw)
    # A rectangle can be drawn from any corner, so no order of corners counts as swapped.
    return Object(name, enclosing_box(xs, ys), None, to_bool(shape.get("difficult")))


def _is_pair(point: Any) -> bool:
    return isinstance(point, list) and len(point) == 2
