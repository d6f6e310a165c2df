"""LabelMe: one JSON file per image, which may also embed the image."""

import base64
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawDataset, RawImage, enclosing_box, stated_size
from detect.data.parsing import read_json, to_bool, to_float
from detect.errors import UserError

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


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
    for index, shape in enumerate(document["shapes"], 1):
        try:
            _add_shape(shape, raw, findings)
        except UserError as error:
            findings.refuse(f"{path}, shape {index}: {error}")
    return RawDataset("labelme", [raw])


def _add_shape(shape: Any, raw: RawImage, findings: Findings) -> None:
    if not isinstance(shape, dict) or shape.get("label") is None or not str(shape["label"]).strip():
        raise UserError("the label is missing.")
    kind, points = str(shape.get("shape_type") or "polygon").lower(), shape.get("points")
    if kind in _WITHOUT_AREA:
        findings.add("shape_without_area", raw)
        return
    if not isinstance(points, list) or len(points) < 2 or not all(map(_is_pair, points)):
        raise UserError("points must be two or more pairs [x, y].")
    xs, ys = ([to_float(point[axis], "a coordinate") for point in points] for axis in (0, 1))
    if kind == "circle":  # Its centre, and a point on its edge.
        radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
        xs, ys = [xs[0] - radius, xs[0] + radius], [ys[0] - radius, ys[0] + radius]
    if kind != "rectangle":
        findings.add("shape_to_box", raw)
    # A rectangle can be drawn from any corner, so no order of corners counts as swapped.
    box, difficult = enclosing_box(xs, ys), to_bool(shape.get("difficult"))
    raw.objects.append(Object(class_name(str(shape["label"])), box, difficult=difficult))


def _is_pair(point: Any) -> bool:
    return isinstance(point, list) and len(point) == 2
