"""CVAT for images: one XML file of all images and their shapes."""

import math
from pathlib import Path

from lxml import etree

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Box, Object, RawDataset, RawImage, enclosing_box, stated_size
from detect.data.names import split_of_folder, stem_of
from detect.data.parsing import to_bool, to_float
from detect.errors import UserError


def parse(root: etree._Element, path: Path, findings: Findings) -> RawDataset:
    if root.find("{*}track") is not None:
        raise UserError(f'{path}: holds the tracks of a video. Export it as "CVAT for images".')
    raw_images = []
    for image in root.iterfind("{*}image"):
        if not (name := image.get("name", "").strip()):
            raise UserError(f"{path}, line {image.sourceline}: the image has no name.")
        size = stated_size(image.get("height"), image.get("width"))
        split = split_of_folder(image.get("subset", ""))
        raw = RawImage(stem_of(name), path, name, size, splits=(split,) if split else ())
        raw_images.append(raw)
        for shape in image.iterchildren(etree.Element):
            try:
                _add_shape(shape, raw, findings)
            except UserError as error:
                findings.refuse(f"{path}, line {shape.sourceline}: the shape's {error}")
    labels = root.iterfind("{*}meta//{*}labels/{*}label/{*}name")
    classes = [class_name(label.text or "") for label in labels]
    return RawDataset("cvat", raw_images, classes or None)


def _add_shape(shape: etree._Element, raw: RawImage, findings: Findings) -> None:
    kind = etree.QName(shape).localname
    if kind not in ("box", "polygon", "ellipse", "mask"):
        findings.add("shape_without_area", raw)
        return
    if not (name := class_name(shape.get("label", ""))):
        raise UserError("label is missing.")
    angle = math.radians(to_float(shape.get("rotation", 0), "rotation"))
    if kind != "box" or angle:
        findings.add("shape_to_box", raw)
    difficult = to_bool(shape.findtext("{*}attribute[@name='difficult']"))
    raw.objects.append(Object(name, _box(shape, kind, angle), shape.sourceline, difficult))


def _box(shape: etree._Element, kind: str, angle: float) -> Box:
    """Returns a shape's axis-aligned box. Boxes and ellipses rotate about their centres."""

    def numbers(*names: str) -> list[float]:
        return [to_float(shape.get(name), name) for name in names]

    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if kind == "polygon":
        texts = shape.get("points", "").replace(";", ",").split(",")
        if len(texts) % 2:
            raise UserError('points must be pairs, as in "1,2;3,4;5,6".')
        points = [to_float(text, "point") for text in texts]
        return enclosing_box(points[::2], points[1::2])
    if kind == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if kind == "ellipse":
        x, y, a, b = numbers("cx", "cy", "rx", "ry")
        a, b = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        if not angle:
            return x1, y1, x2, y2
        x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1) / 2, abs(y2 - y1) / 2
        a, b = a * cos + b * sin, a * sin + b * cos
    return x - a, y - b, x + a, y + b
