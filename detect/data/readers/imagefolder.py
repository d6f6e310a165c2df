"""Hugging Face's imagefolder: `metadata.jsonl`, a line for each image, with COCO's boxes."""

import io
import json
from pathlib import Path
from typing import Any

from detect.data.classes import class_name
from detect.data.ingest.conventions import Convention
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import Object, RawDataset, RawImage, stated_size
from detect.data.names import stem_of
from detect.data.parsing import read_text, to_bool, to_float
from detect.data.readers import class_lists
from detect.data.readers.class_lists import Names
from detect.data.readers.coco import parse_bbox
from detect.errors import UserError

_CLASS_KEYS = ("categories", "category", "category_id", "labels", "label")


def recognises(text: str) -> bool:
    return all(f'"{key}"' in text for key in ("file_name", "objects", "bbox"))


def parse(_: Any, path: Path, findings: Findings) -> RawDataset:
    """Parses the file. Classes that are numbers take their names from a list such as YOLO's."""
    names = class_lists.finder(Folder(path.parent, findings), findings)(path.parent)
    raw_images = []
    for line, text in enumerate(io.StringIO(read_text(path, findings), newline=None), 1):
        try:
            if text.strip():
                raw_images.append(_parse_image(text, path, line, names))
        except UserError as error:
            findings.refuse(f"{path}, line {line}: {error}")
    classes = class_lists.classes_of(raw_images, [names], findings)
    return RawDataset(
        "imagefolder", raw_images, classes, convention=Convention.TOP_LEFT, states_sizes=False
    )


def _parse_image(text: str, path: Path, line: int, names: Names | None) -> RawImage:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"broken JSON ({getattr(error, 'msg', error)}).") from None
    if not isinstance(record, dict) or not isinstance(name := record.get("file_name"), str):
        raise UserError('"file_name" is missing.')
    raw = RawImage(stem_of(name), path, name, stated_size(*map(record.get, ("height", "width"))))
    raw.labelled = record.get("objects") is not None
    for item in _items(record["objects"]) if raw.labelled else ():
        label = next((item[key] for key in _CLASS_KEYS if key in item), None)
        if isinstance(label, int) and label >= 0:
            label = class_lists.name_of(label, names)
        if not isinstance(label, str) or not label.strip():
            raise UserError(f"an object has no class under any of {', '.join(_CLASS_KEYS)}.")
        crowd, area = to_bool(item.get("iscrowd")), to_float(item.get("area") or 0, "area")
        box = parse_bbox(item.get("bbox"))
        raw.objects.append(Object(class_name(label), box, line, crowd=crowd, area=area))
    return raw


def _items(objects: Any) -> list[dict]:
    """Returns a record for each object. The file usually has a list for each field instead."""
    if isinstance(objects, list) and all(isinstance(item, dict) for item in objects):
        return objects
    if isinstance(objects, dict) and isinstance(objects.get("bbox"), list):
        keys = [key for key in ("bbox", "area", "iscrowd", *_CLASS_KEYS) if objects.get(key)]
        count = len(objects["bbox"])
        if all(isinstance(objects[key], list) and len(objects[key]) == count for key in keys):
            return [{key: objects[key][n] for key in keys} for n in range(count)]
    raise UserError('"objects" must hold a list "bbox", and a list of as many "categories".')
