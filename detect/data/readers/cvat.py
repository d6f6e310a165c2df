"""CVAT for images: one XML file of all images and their shapes."""

from pathlib import Path

from lxml import etree

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Box, Object, RawDataset, RawImage, stated_size
from detect.data.names import split_of_folder, stem_of
from detect.data.parsing import to_bool, to_float, to_floats
from detect.data.readers.shapes import add_parts, ellipse_box, enclosing_box, rotated_box
from detect.errors import UserError


def parse(root: etree._Element, path: Path, findings: Findings) -> RawDataset:
    if root.find("{*}track") is not None:
        raise UserError(f'{path}: holds the tracks of a video. Export it as "CVAT for images".')
    raw_images = []
    for image in root.iterfind("{*}image"):
        if not (name := image.get("name", "").strip()):
            raise UserError(f"{path}, line {image.sourceline}: the image has no name.")
        size = stated_size(image.get("height"), image.get("width"))
        if subset := image.get("subset", "").strip():  # A project's images lie in images/SUBSET/.
            name = f"{subset}/{name}"
        split = split_of_folder(subset)
        raw = RawImage(stem_of(name), path, name, size, splits=(split,) if split else ())
        raw_images.append(raw)
        parts = []
        for shape in image.iterchildren(etree.Element):
            try:
                if part := _parse_shape(shape, raw, findings):
                    group = shape.get("group_id", "").lstrip("0")  # 0 stands for no group.
                    parts.append((part, group or None))
            except UserError as error:
                findings.refuse(f"{path}, line {shape.sourceline}: the shape's {error}")
        add_parts(raw, parts, findings)
    labels = root.iterfind("{*}meta//{*}labels/{*}label/{*}name")
    classes = [class_name(label.text or "") for label in labels]
    return RawDataset("cvat", raw_images, classes or None)


def _parse_shape(shape: etree._Element, raw: RawImage, findings: Findings) -> Object | None:
    kind = shape.tag.rpartition("}")[2]
    if kind not in ("box", "polygon", "ellipse", "mask"):
        findings.add("shape_without_area", raw)
        return None
    if not (name := class_name(shape.get("label", ""))):
        raise UserError("label is missing.")
    degrees = to_float(shape.get("rotation", 0), "rotation")
    if kind != "box" or degrees:
        findings.add("shape_to_box", raw)
    attributes = {child.get("name"): child.text for child in shape} if len(shape) else {}
    difficult = to_bool(attributes.get("difficult"))
    crowd = to_bool(attributes.get("is_crowd") or attributes.get("iscrowd"))
    return Object(name, _box(shape, kind, degrees), shape.sourceline, difficult, crowd)


def _box(shape: etree._Element, kind: str, degrees: float) -> Box:
    """Returns a shape's axis-aligned box. Boxes and ellipses rotate about their centres."""

    def numbers(*names: str) -> list[float]:
        return to_floats([shape.get(name) for name in names], names)

    if kind == "polygon":
        texts = shape.get("points", "").replace(";", ",").split(",")
        if len(texts) % 2:
            raise UserError('points must be pairs, as in "1,2;3,4;5,6".')
        points = to_floats(texts, "point")
        return enclosing_box(points[::2], points[1::2])
    if kind == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if kind == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse_box(x, y, radius_x, radius_y, degrees)
    x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
    return rotated_box((x1, y1, x2, y2), degrees) if degrees else (x1, y1, x2, y2)
