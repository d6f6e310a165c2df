"""Create ML: a JSON list of images, each with its boxes as centre and size in pixels."""

from pathlib import Path
from typing import Any

from detect.data.classes import class_name
from detect.data.ingest.conventions import Convention
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawDataset, RawImage
from detect.data.names import stem_of
from detect.data.parsing import to_floats
from detect.data.readers.shapes import centred_box
from detect.errors import UserError

_COORDINATES = ("x", "y", "width", "height")


def recognises(document: Any) -> bool:
    if not isinstance(document, list) or not any(map(_name_and_objects, document)):
        return False
    lists = (parts[1] for parts in map(_name_and_objects, document) if parts)
    first = next(filter(None, lists), [{"coordinates": None}])[0]
    return isinstance(first, dict) and "coordinates" in first


def parse(document: list, path: Path, findings: Findings) -> RawDataset:
    raw_images = []
    for number, record in enumerate(document, 1):
        if not (parts := _name_and_objects(record)):
            raise UserError(f'{path}, image {number}: expected "image" and "annotations".')
        name, items = parts
        raw_images.append(raw := RawImage(stem_of(name), path, name))
        for index, item in enumerate(items, 1):
            try:
                raw.objects.append(_parse_object(item))
            except UserError as error:
                findings.refuse(f"{path}, annotation {index} of {name}: {error}")
    return RawDataset("createml", raw_images, convention=Convention.CENTRE, states_sizes=False)


def _name_and_objects(record: Any) -> tuple[str, list] | None:
    """Returns an image's name and its list of objects, under Apple's keys or the exporters'."""
    fields = {key.lower(): record[key] for key in record} if isinstance(record, dict) else {}
    name = fields.get("image", fields.get("imagefilename"))
    items = fields.get("annotations", fields.get("annotation"))
    return (name, items) if isinstance(name, str) and isinstance(items, list) else None


def _parse_object(item: Any) -> Object:
    match item:
        case {"label": str() | int() as label, "coordinates": dict(fields)} if str(label).strip():
            numbers = to_floats([fields.get(key) for key in _COORDINATES], _COORDINATES)
            return Object(class_name(str(label)), centred_box(*numbers))
    raise UserError('expected "label", and "coordinates" with x, y, width and height.')
