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

MODEL_VERSION = "detect"
"""Marks our own drafts, which stand in for annotations. Other predictions do not."""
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
    records = _objects(document if isinstance(document, list) else [document])
    for index, record in enumerate(records):
        if isinstance(record.get("data"), dict):
            annotations = _objects(record.get("annotations") or record.get("completions") or [])
            tasks[index] = record | {"annotations": annotations or _drafts(record)}
            continue
        key = str(record["id"]) if "id" in record else index
        task = tasks.setdefault(key, {"id": record.get("id"), "data": record, "annotations": []})
        items = [item for value in record.values() if isinstance(value, list) for item in value]
        result = [{"value": x} for x in items if isinstance(x, dict) and "original_width" in x]
        if result or record.get("annotation_id"):
            task["annotations"].append({"result": result, "created_at": record.get("created_at")})
    return list(tasks.values())


def _drafts(task: dict) -> list[dict]:
    predictions = task.get("predictions")
    listed = predictions if isinstance(predictions, list) else []  # An export may hold only ids.
    return [x for x in listed if isinstance(x, dict) and x.get("model_version") == MODEL_VERSION]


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
    done.sort(key=lambda item: (bool(item.get("ground_truth")), str(item.get("created_at"))))
    if len(done) > 1:
        findings.add("other_annotation", raw, len(done) - 1)
    for region in _regions(done[-1]):
        _add_region(region, raw, findings)
    return raw


def _add_region(region: dict, raw: RawImage, findings: Findings) -> None:
    if "rle" in region:
        raise UserError("it has a brush mask. Export boxes or polygons alone.")
    if not region.keys() & {"height", "points", "radiusY"}:
        findings.add("shape_without_area", raw)
        return
    if not (labels := _labels(region)):
        raise UserError("a region has no label.")
    if "height" not in region or region.get("rotation"):
        findings.add("shape_to_box", raw)
    raw.size = stated_size(region.get("original_height"), region.get("original_width"))
    raw.objects += [Object(label, _box(region, raw.size)) for label in labels]


def _labels(region: dict) -> list[str]:
    lists = (region[key] for key in _LABEL_KEYS if isinstance(region.get(key), list))
    names = (class_name(str(label)) for labels in lists for label in labels if label is not None)
    return list(filter(None, names))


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
    """Returns the fields of each region. Other results repeat its shape, to add a note to it."""

    def shape(region: dict) -> str:
        return str([region.get(key) for key in _SHAPE_KEYS])

    results = _objects(annotation.get("result") or [])
    regions = [item | item["value"] for item in results if isinstance(item.get("value"), dict)]
    regions = [region for region in regions if region.keys() & {"x", "points", "rle"}]
    labelled = {shape(region) for region in regions if _labels(region)}
    return [region for region in regions if _labels(region) or shape(region) not in labelled]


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
