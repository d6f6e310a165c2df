"""Recognises the format of one annotation file."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import NotAnnotations, RawDataset, UnsupportedFormat
from detect.data.parsing import read_bytes, read_json, read_text, read_xml, suffix_of
from detect.data.readers import (
    coco,
    createml,
    csv,
    csv_columns,
    cvat,
    imagefolder,
    labelme,
    labelstudio,
    voc,
)
from detect.errors import UserError

SUFFIXES = {
    "voc": (".xml",),
    "cvat": (".xml",),
    "coco": (".json",),
    "labelme": (".json",),
    "labelstudio": (".json",),
    "createml": (".json",),
    "imagefolder": (".jsonl",),
    "csv": (".csv", ".tsv"),
}
KNOWN = (
    "VOC or CVAT XML; COCO, LabelMe, Label Studio or CreateML JSON; YOLO, KITTI or DOTA text; CSV; "
    "metadata.jsonl; or a folder for each class"
)

_READERS = {
    "voc": voc,
    "cvat": cvat,
    "coco": coco,
    "labelme": labelme,
    "labelstudio": labelstudio,
    "createml": createml,
    "imagefolder": imagefolder,
    "csv": csv,
}
_ADVICE = {
    "VIA": "Export the annotations from VIA in COCO format",
    "VoTT": "Export the project from VoTT as Pascal VOC or CSV",
    "WIDER FACE": "Convert it to CSV, with the columns filename, class, xmin, ymin, xmax, ymax",
}
_KEYWORDS = re.compile(rb'<annotation|"(images|annotations|categories|shapes|coordinates)"')
# The first three lines: an image, its number of faces, and a box.
_WIDER_FACE = re.compile(r"\s*\S+\.jpg\r?\n\d+\r?\n(\d+ ){4}")


class Document(NamedTuple):
    """A file whose format is known."""

    format: str
    content: Any
    path: Path

    @property
    def is_secondary(self) -> bool:
        """Whether it is of a kind that people convert, and then leave beside the result."""
        if self.format == "csv":
            return not self.content.has_header
        return self.format in ("labelstudio", "createml", "imagefolder")

    def parse(self, findings: Findings) -> RawDataset:
        return _READERS[self.format].parse(self.content, self.path, findings)


def recognise(path: Path) -> Document:
    """Opens a file of annotations. Raises `NotAnnotations` for a sound file of another kind."""
    suffix = suffix_of(path)
    if suffix == ".xml":
        root = read_xml(path)
        if format := {"annotation": "voc", "annotations": "cvat"}.get(root.tag.split("}")[-1]):
            return Document(format, root, path)
    elif suffix in (".json", ".vott"):
        content = read_json(path, coco.drop_masks)
        if format := _format_of_json(content, path):
            return Document(format, content, path)
    elif suffix == ".jsonl":
        if imagefolder.recognises(read_text(path)):
            return Document("imagefolder", None, path)
    elif suffix in SUFFIXES["csv"]:
        if "region_shape_attributes" in (text := read_text(path)):
            raise _unsupported(path, "VIA")
        return Document("csv", csv_columns.recognise(text, path), path)
    elif suffix == ".txt":
        refuse_wider_face(path)
    elif suffix in (".zip", ".tar", ".tgz", ".rar", ".7z"):
        raise UserError(f"{path}: unpack this archive, and give the folder.")
    raise NotAnnotations(f"{path}: holds no boxes in a known format ({KNOWN}).")


def refuse_wider_face(path: Path) -> None:
    """Refuses WIDER FACE's text files, which begin as a list of images does."""
    try:
        text = read_text(path)
    except UserError:
        return
    if _WIDER_FACE.match(text):
        raise _unsupported(path, "WIDER FACE")


def has_keywords(path: Path) -> bool:
    """Tells whether a file that cannot be parsed was meant to hold annotations."""
    try:
        return bool(_KEYWORDS.search(read_bytes(path).replace(b"\0", b"")))
    except UserError:
        return True


def _format_of_json(content: Any, path: Path) -> str | None:
    match content:
        case {"annotations": [{"caption": _} | {"segments_info": _}, *_]}:
            return None
        case {"images": _, "annotations": _}:
            return "coco"
        case {"shapes": list()}:
            return "labelme"
        case {"assets": _, "tags": _} | {"asset": _, "regions": _} | {"frames": _, "inputTags": _}:
            raise _unsupported(path, "VoTT")
        case {"_via_img_metadata": _} | {"project": _, "file": _, "metadata": _}:
            raise _unsupported(path, "VIA")
        case dict() if any(isinstance(x, dict) and _is_via_image(x) for x in content.values()):
            raise _unsupported(path, "VIA")
    if createml.recognises(content):
        return "createml"
    return "labelstudio" if labelstudio.recognises(content) else None


def _is_via_image(record: dict) -> bool:
    return "filename" in record and "regions" in record


def _unsupported(path: Path, name: str) -> UnsupportedFormat:
    return UnsupportedFormat(f"{path}: is in {name}'s format, which is not read. {_ADVICE[name]}.")
