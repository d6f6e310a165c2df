"""COCO JSON: one file of images, categories and annotations."""

from pathlib import Path
from typing import Any

from detect.data.classes import class_name
from detect.data.ingest.conventions import Convention
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Box, Object, RawDataset, RawImage, stated_size
from detect.data.parsing import to_bool, to_float, to_floats
from detect.data.readers.shapes import enclosing_box, rotated_box
from detect.data.samples import Id, id_key
from detect.errors import UserError

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_BBOX = ("x", "y", "the width", "the height")
_RUN_LENGTHS, _POLYGONS = "run lengths", "polygons"
_MIN_FALSE_CROWDS = 3


def is_other_task(path: Path) -> bool:
    """Whether this is one of the files that COCO ships beside its `instances_*.json`."""
    return path.name.startswith(_OTHER_TASKS) and any(path.parent.glob("instances_*.json"))


def drop_masks(record: dict) -> dict:
    """Replaces each mask by its kind as soon as it is parsed. Masks are most of a large file."""
    if record.get("bbox") and (mask := record.get("segmentation")):
        record["segmentation"] = _RUN_LENGTHS if isinstance(mask, dict) else _POLYGONS
    return record


def parse_bbox(bbox: Any) -> Box:
    """Converts [x, y, width, height] to corners."""
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise UserError(f"bbox is {bbox!r:.60}, but must be [x, y, width, height].")
    x, y, width, height = to_floats(bbox, _BBOX)
    return x, y, x + width, y + height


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
    annotations = _records(document, "annotations", path)
    false_crowds = _flags_masks_as_crowds(annotations)
    for index, annotation in enumerate(annotations, 1):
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
        if crowd and false_crowds and annotation.get("segmentation") == _RUN_LENGTHS:
            findings.add("crowd_to_object", raw_images[image])
            crowd = False
        if "ignore" in annotation and to_bool(annotation["ignore"]):
            crowd = True
        raw_images[image].objects.append(Object(names[category], box, None, False, crowd, area))
        used.add(category)

    classes = sorted(_classes(categories, used), key=lambda key: (len(key), key))
    ids = {names[key]: _plain_id(categories[key]["id"]) for key in classes}
    images = list(raw_images.values())
    return RawDataset("coco", images, list(ids), "coco", {path: ids}, Convention.TOP_LEFT)


def _flags_masks_as_crowds(annotations: list[dict]) -> bool:
    """Tells whether `iscrowd` only says that a mask is run-length encoded, as it does from CVAT.

    CVAT gives every annotation the attribute `occluded`, and real crowds are never the majority.
    """
    crowds = [x for x in annotations if x.get("iscrowd") and x.get("segmentation") == _RUN_LENGTHS]
    crowds = [crowd for crowd in crowds if to_bool(crowd["iscrowd"])]
    from_cvat = any("occluded" in _attributes(crowd) for crowd in crowds)
    return from_cvat or (len(crowds) >= _MIN_FALSE_CROWDS and len(crowds) > len(annotations) / 2)


def _attributes(annotation: dict) -> dict:
    attributes = annotation.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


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
    bbox, mask = annotation.get("bbox"), annotation.get("segmentation")
    if not bbox and isinstance(mask, list) and mask and all(map(_is_polygon, mask)):
        points = to_floats([value for polygon in mask for value in polygon], "a point")
        findings.add("shape_to_box", raw)
        return enclosing_box(points[::2], points[1::2])
    box = parse_bbox(bbox)
    # CVAT writes a box as it was before it turned, but a mask's box as it is after.
    rotation = "attributes" in annotation and _attributes(annotation).get("rotation")
    if rotation and not mask:
        findings.add("shape_to_box", raw)
        return rotated_box(box, to_float(rotation, "rotation"))
    return box


def _is_polygon(value: Any) -> bool:
    return isinstance(value, list) and len(value) >= 2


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
