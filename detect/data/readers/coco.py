"""COCO JSON: one file of images, categories and annotations."""

from pathlib import Path
from typing import Any

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Box, Object, RawDataset, RawImage, enclosing_box, stated_size
from detect.data.parsing import to_bool, to_float
from detect.data.samples import Id, id_key
from detect.errors import UserError

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def is_other_task(path: Path) -> bool:
    """Whether this is one of the files that COCO ships beside its `instances_*.json`."""
    return path.name.startswith(_OTHER_TASKS) and any(path.parent.glob("instances_*.json"))


def drop_masks(record: dict) -> dict:
    """Frees each mask as soon as it is parsed. Masks are most of a large file."""
    if record.get("bbox"):
        record.pop("segmentation", None)
    return record


def parse(document: dict, path: Path, findings: Findings) -> RawDataset:
    categories = _by_id(document, "categories", "name", path)
    names = {key: class_name(str(category["name"])) for key, category in categories.items()}
    raw_images = {
        key: RawImage(
            id=_plain_id(image["id"]),
            origin=path,
            name=str(image["file_name"]),
            size=stated_size(image.get("height"), image.get("width")),
        )
        for key, image in _by_id(document, "images", "file_name", path).items()
    }
    used = set()
    for index, annotation in enumerate(_records(document, "annotations", path), 1):
        image, category = id_key(annotation.get("image_id")), id_key(annotation.get("category_id"))
        try:
            if image not in raw_images:
                raise UserError(f"image_id {image} is not among the images.")
            if category not in names:
                raise UserError(f"category_id {category} is not among the categories.")
            box = _box(annotation, raw_images[image], findings)
            area = to_float(annotation.get("area") or 0, "area")
        except UserError as error:
            findings.refuse(f"{path}, annotation {index} (id {annotation.get('id')}): {error}")
            continue
        crowd = to_bool(annotation.get("iscrowd"))
        raw_images[image].objects.append(Object(names[category], box, crowd=crowd, area=area))
        used.add(category)

    classes = sorted(_classes(categories, used), key=lambda key: (len(key), key))
    ids = {names[key]: _plain_id(categories[key]["id"]) for key in classes}
    return RawDataset("coco", list(raw_images.values()), list(ids), "coco", {path: ids})


def _records(document: dict, key: str, path: Path) -> list[dict]:
    records = document.get(key)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise UserError(f'{path}: "{key}" is missing, or is not a list of objects.')
    return records


def _by_id(document: dict, key: str, name: str, path: Path) -> dict[str, dict]:
    """Indexes the images or the categories by id. Each must have a unique id and a name."""
    records: dict[str, dict] = {}
    for index, record in enumerate(_records(document, key, path), 1):
        if name == "file_name" and "coco_url" in record:  # LVIS has no file_name.
            record.setdefault(name, str(record["coco_url"]).rpartition("/")[2])
        for field in ("id", name):
            if not isinstance(record.get(field), str | int | float) or record[field] == "":
                raise UserError(f'{path}: item {index} of "{key}" has no "{field}".')
        if (first := records.setdefault(id_key(record["id"]), record)) is not record:
            raise UserError(
                f'{path}: the id {record["id"]} is used twice in "{key}", for {first[name]} and '
                f"{record[name]}. Give each a unique id."
            )
    return records


def _plain_id(id_: Any) -> Id:
    return int(id_) if isinstance(id_, float) and id_.is_integer() else id_


def _box(annotation: dict, raw: RawImage, findings: Findings) -> Box:
    bbox = annotation.get("bbox")
    if isinstance(bbox, list) and len(bbox) == 4:
        x, y = to_float(bbox[0], "x"), to_float(bbox[1], "y")
        return x, y, x + to_float(bbox[2], "the width"), y + to_float(bbox[3], "the height")
    match annotation.get("segmentation"):
        case [[_, _, *_], *_] as polygons if all(isinstance(part, list) for part in polygons):
            points = [to_float(value, "a point") for polygon in polygons for value in polygon]
            findings.add("shape_to_box", raw)
            return enclosing_box(points[::2], points[1::2])
    raise UserError(f"bbox is {bbox!r:.60}, but must be [x, y, width, height].")


def _classes(categories: dict[str, dict], used: set[str]) -> list[str]:
    """Drops categories with no boxes that are supercategories of others, like Roboflow's first."""
    children: dict[str, set[str]] = {}
    for key, category in categories.items():
        children.setdefault(str(category.get("supercategory")), set()).add(key)
    return [
        key
        for key, category in categories.items()
        if key in used or not children.get(str(category["name"]), set()) - {key}
    ]
