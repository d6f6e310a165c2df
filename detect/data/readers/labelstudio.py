"""Label Studio's JSON and JSON-MIN: a list of tasks, with regions in percent of the image."""

import math
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from detect.data.classes import class_name
from detect.data.ingest.conventions import Convention
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Box, Object, RawDataset, RawImage, Units, stated_size
from detect.data.names import is_image, portable, stem_of
from detect.data.parsing import to_floats
from detect.data.readers.shapes import ellipse_box, enclosing_box
from detect.errors import UserError

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_SHAPE_KEYS = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")


def recognises(document: Any) -> bool:
    """Tells whether some task has a region, which those of an image classifier lack."""
    try:
        annotations = (item for task in _tasks(document) for item in task["annotations"])
        return any(_regions(annotation) for annotation in annotations)
    except UserError:
        return False


def parse(document: Any, path: Path, findings: Findings) -> RawDataset:
    raw_images = []
    for task in _tasks(document):
        try:
            raw_images.append(_parse_task(task, path, findings))
        except UserError as error:
            findings.refuse(f"{path}, task {task.get('id')}: {error}")
    return RawDataset("labelstudio", raw_images, convention=Convention.TOP_LEFT)


def _tasks(document: Any) -> list[dict]:
    """Returns the tasks as the full export has them. JSON-MIN has a record for each annotation."""
    tasks: dict[Any, dict] = {}
    for index, record in enumerate(
        _objects(document if isinstance(document, list) else [document])
    ):
        if isinstance(record.get("data"), dict):
            annotations = _objects(record.get("annotations") or record.get("completions") or [])
            tasks[index] = record | {"annotations": annotations}
            continue
        key = str(record["id"]) if "id" in record else index
        task = tasks.setdefault(key, {"id": record.get("id"), "data": record, "annotations": []})
        lists = (value for value in record.values() if isinstance(value, list))
        values = [
            x for items in lists for x in items if isinstance(x, dict) and "original_width" in x
        ]
        if values or record.get("annotation_id"):
            result = [{"value": value} for value in values]
            task["annotations"].append({"result": result, "created_at": record.get("created_at")})
    return list(tasks.values())


def _objects(value: Any) -> list[dict]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UserError(f"expected a list of objects, but found {value!r:.60}.")
    return value


def _parse_task(task: dict, path: Path, findings: Findings) -> RawImage:
    name = _image_name(task["data"])
    done = [x for x in task["annotations"] if not x.get("was_cancelled") and not x.get("skipped")]
    raw = RawImage(stem_of(name), path, name, units=Units.FRACTIONS, labelled=bool(done))
    if not done:
        return raw
    *others, best = sorted(
        done, key=lambda x: (bool(x.get("ground_truth")), str(x.get("created_at")))
    )
    if others:
        findings.add("other_annotation", raw, len(others))
    for region in _regions(best):
        raw.size = stated_size(region.get("original_height"), region.get("original_width"))
        if "rle" in region:
            raise UserError("it has a brush mask. Export boxes or polygons alone.")
        if "keypointlabels" in region or not region.keys() & {"height", "points", "radiusY"}:
            findings.add("shape_without_area", raw)
            continue
        labels = next((region[key] for key in _LABEL_KEYS if region.get(key)), None)
        if not isinstance(labels, list) or not all(
            isinstance(x, str) and x.strip() for x in labels
        ):
            raise UserError("a region has no label.")
        if "height" not in region or region.get("rotation"):
            findings.add("shape_to_box", raw)
        raw.objects += [Object(class_name(label), _box(region, raw.size)) for label in labels]
    return raw


def _image_name(data: dict) -> str:
    """Returns the path in a task's URL: /data/upload/1/a.jpg or /data/local-files/?d=a.jpg."""
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str):
            address, _, query = value.partition("?")
            name = unquote(query.removeprefix("d=") if query.startswith("d=") else address)
            if is_image(portable(name)):
                return name
    raise UserError("its data names no image file.")


def _regions(annotation: dict) -> list[dict]:
    """Returns the fields of each region. Its shape and its label may be results of their own."""
    regions: dict[str, dict] = {}
    for result in _objects(annotation.get("result") or []):
        value = result.get("value")
        if isinstance(value, dict) and value.keys() & {"x", "points", "rle"}:
            key = str([result.get("id"), *map(value.get, _SHAPE_KEYS)])
            region = regions.setdefault(key, {})
            for name in _LABEL_KEYS:  # JSON-MIN has no ids, so two regions may share a key.
                if isinstance(region.get(name), list) and isinstance(value.get(name), list):
                    value = value | {name: region[name] + value[name]}
            region |= result | value
    return list(regions.values())


def _box(region: dict, size: tuple[int, int] | None) -> Box:
    """Returns a region's bounds as fractions. It turns clockwise about its x and y, in pixels."""

    def numbers(*keys: str) -> list[float]:
        return [value / 100 for value in to_floats([region.get(key) for key in keys], keys)]

    if "points" in region:
        points = region["points"] if isinstance(region["points"], list) else []
        if not points or not all(isinstance(point, list) and len(point) == 2 for point in points):
            raise UserError("points must be pairs [x, y].")
        values = [x / 100 for x in to_floats([x for point in points for x in point], "a point")]
        return enclosing_box(values[::2], values[1::2])
    [degrees] = to_floats([region.get("rotation") or 0], "rotation")
    if degrees and not size:
        raise UserError("a rotated region lacks original_width or original_height.")
    aspect = size[1] / size[0] if size else 1.0
    if "radiusY" in region:
        x, y, radius_x, radius_y = numbers("x", "y", "radiusX", "radiusY")
        x1, y1, x2, y2 = ellipse_box(x * aspect, y, radius_x * aspect, radius_y, degrees)
        return x1 / aspect, y1, x2 / aspect, y2
    x, y, width, height = numbers("x", "y", "width", "height")
    if not degrees:
        return x, y, x + width, y + height
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(0, 0), (width * aspect, 0), (0, height), (width * aspect, height)]
    xs = [x + (right * cos - down * sin) / aspect for right, down in corners]
    return enclosing_box(xs, [y + right * sin + down * cos for right, down in corners])
