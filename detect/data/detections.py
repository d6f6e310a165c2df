"""Stored detections: the result files of the VOC devkit, and COCO's results JSON."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detect.common.progress import log
from detect.data import mismatches
from detect.data.classes import class_name, match_classes
from detect.data.ingest.conventions import Convention
from detect.data.parsing import read_json, read_lines, suffix_of, to_float, walk
from detect.data.results import (
    AMBIGUOUS,
    UNKNOWN,
    ImageIndex,
    Results,
    category_ids,
    labels_by_id,
)
from detect.data.samples import Samples, id_key
from detect.errors import UserError, suggest

FORMATS = ("voc", "coco")

VOC_SHIFT = np.array([1.0, 1.0, 0.0, 0.0])  # VOC counts pixels from 1 and includes both ends.
_VOC_FIELDS = ("the score", "xmin", "ymin", "xmax", "ymax")


class _Record(NamedTuple):
    """A detection as it is stored."""

    file: Path
    number: int  # Its line, or its place in the list.
    image_id: str
    file_name: str  # Empty if it states none.
    category: str  # COCO's id, or the class of VOC's file.
    score: float
    box: list[float]

    @property
    def place(self) -> str:
        unit = "detection" if suffix_of(self.file) == ".json" else "line"
        return f"{self.file}, {unit} {self.number}"


def read_detections(
    path: str | Path, truth: Samples, splits: Mapping[str, Samples] | None = None
) -> Results:
    """Reads a COCO results file, one VOC result file, or a folder of VOC result files.

    Detections are refused if their ids or boxes are counted otherwise than the data's, or if they
    belong to another of the data's `splits`.
    """
    path = Path(path)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    is_coco = suffix_of(path) == ".json" and path.is_file()
    records = _read_coco(path) if is_coco else _read_voc(path, truth.classes)
    results = _to_results(records, truth, is_coco)

    if (results.rows < 0).any() or not mismatches.fits_well(results, truth):
        for name, split in (splits or {}).items():
            if mismatches.fits_split(_to_results(records, split, is_coco), split, results, truth):
                raise UserError(f"{path}: the detections fit the split {name}. Add --split={name}.")
        if cause := mismatches.wrong_image_ids([r.image_id for r in records], results, truth):
            raise UserError(f"{path}: {cause}")
        _refuse_unknown_images(records, results, truth)
    if is_coco:
        _refuse_wrong_categories(path, records, results, truth)
    results = results.take(results.labels >= 0)
    convention = Convention.TOP_LEFT if is_coco else Convention.CORNERS
    if cause := mismatches.wrong_boxes(results, truth, convention):
        raise UserError(f"{path}: {cause}")
    return results


def format_detections(results: Results, truth: Samples, format: str) -> dict[str, bytes]:
    """Returns VOC's result files by name, or COCO's one file under "", with the original ids."""
    if format not in FORMATS:
        raise UserError(f"Detections cannot be written as {format!r}. {suggest(format, FORMATS)}")
    ids = [truth.ids[row] for row in results.rows]
    boxes = np.array(results.boxes, np.float64).reshape(-1, 4)
    scores, labels = np.asarray(results.scores).tolist(), np.asarray(results.labels)
    if format == "coco":
        boxes[:, 2:] -= boxes[:, :2]
        categories = category_ids(truth)
        records = [
            {"image_id": id_, "category_id": categories[label], "bbox": box, "score": score}
            for id_, label, box, score in zip(ids, labels, boxes.tolist(), scores, strict=True)
        ]
        return {"": json.dumps(records).encode()}
    corners = (boxes + VOC_SHIFT).round(4).tolist()
    files = {}
    for label, name in enumerate(_file_names(truth.classes)):
        rows = ([ids[k], scores[k], *corners[k]] for k in np.flatnonzero(labels == label))
        text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
        files[f"comp4_det_test_{name}.txt"] = text.encode(errors="surrogateescape")
    return files


def _file_names(classes: Sequence[str]) -> list[str]:
    """Spells each class for a file name. Those that a file system would confuse get a number."""
    names = [re.sub(r'[<>:"/\\|?*~]', "-", name) for name in classes]
    counts = Counter(name.casefold() for name in names)
    return [
        name if counts[name.casefold()] == 1 else f"{name}~{number}"
        for number, name in enumerate(names, 1)
    ]


def _class_of_file(path: Path, classes: Sequence[str]) -> int | None:
    """Finds the longest class name that ends the file's stem, so `hot_dog` is not read as `dog`."""
    words = re.sub(r"^comp\d_det_[^_]+_", "", class_name(path.stem)).split("_")
    endings = ["_".join(words[start:]) for start in range(len(words))]
    labels = match_classes(endings, _file_names(classes))
    labels = np.where(labels >= 0, labels, match_classes(endings, classes))
    return next((int(label) for label in labels if label >= 0), None)


def _read_voc(path: Path, classes: Sequence[str]) -> list[_Record]:
    files = [file for file in walk(path) if suffix_of(file) == ".txt"] if path.is_dir() else [path]
    by_label: dict[int, Path] = {}
    for file in files:
        label = _class_of_file(file, classes)
        if label is None:
            log.warning("%s is skipped: its name does not end in a class of the data.", file)
        elif by_label.setdefault(label, file) != file:
            raise UserError(f"{by_label[label]} and {file} hold the same class. Move one away.")
    if not by_label:
        raise UserError(
            f"{path}: no result files. VOC's are named for their class, as in "
            "comp4_det_test_dog.txt, and COCO's is one .json file."
        )
    records = []
    for label, file in by_label.items():
        for number, line in read_lines(file):
            id_, *fields = line.rsplit(maxsplit=5)
            try:
                if len(fields) != 5:
                    raise UserError("expected: image score xmin ymin xmax ymax.")
                score, *box = map(to_float, fields, _VOC_FIELDS)
            except UserError as error:
                raise UserError(f"{file}, line {number}: {error}") from None
            records.append(_Record(file, number, id_, "", classes[label], score, box))
    return records


def _read_coco(path: Path) -> list[_Record]:
    items = read_json(path)
    if not isinstance(items, list):
        raise UserError(f"{path}: COCO results are a list of image_id, category_id, bbox, score.")
    records = []
    for number, item in enumerate(items, 1):
        try:
            records.append(_Record(path, number, *_coco_fields(item)))
        except UserError as error:
            raise UserError(f"{path}, detection {number}: {error}") from None
    return records


def _coco_fields(item: Any) -> tuple[str, str, str, float, list[float]]:
    match item:
        case {"category_id": category, "bbox": [_, _, _, _] as box, "score": score}:
            name = str(item.get("file_name") or "")
            if (id_ := item.get("image_id", name)) != "":
                box = [to_float(value, "bbox") for value in box]
                return id_key(id_), name, id_key(category), to_float(score, "score"), box
    raise UserError("expected image_id, category_id, score and a bbox of four.")


def _to_results(records: list[_Record], truth: Samples, is_coco: bool) -> Results:
    """Ties the records to a split. A row or label is negative where that fails."""
    boxes = np.array([record.box for record in records], np.float64).reshape(-1, 4)
    if is_coco:
        boxes[:, 2:] += boxes[:, :2]
        labels = labels_by_id(truth)
    else:
        boxes -= VOC_SHIFT
        labels = {name: label for label, name in enumerate(truth.classes)}
    images, ids = ImageIndex(truth), [record.image_id for record in records]
    by_id = Results(
        images.by_id(ids),
        boxes,
        np.array([record.score for record in records], np.float64),
        np.array([labels.get(record.category, UNKNOWN) for record in records], np.int32),
    )
    names = [record.file_name or record.image_id for record in records]
    has_names = images.names and all(record.file_name for record in records)
    if not has_names and (by_id.rows >= 0).all() and mismatches.fits_well(by_id, truth):
        return by_id
    # One rule serves the whole file, since one image's stem can be another's id.
    rows = images.by_name(names)
    id_decides = (rows == AMBIGUOUS) & (by_id.rows >= 0)
    by_name = by_id._replace(rows=np.where(id_decides, by_id.rows, rows))
    gain = np.count_nonzero(by_id.rows == UNKNOWN) - np.count_nonzero(by_name.rows == UNKNOWN)
    if has_names or gain > 0 or (gain == 0 and mismatches.fits_better(by_name, by_id, truth)):
        return by_name
    return by_id


def _refuse_unknown_images(records: list[_Record], results: Results, truth: Samples) -> None:
    if not (unknown := np.flatnonzero(results.rows < 0)).size:
        return
    record = records[unknown[0]]
    image = record.file_name or record.image_id
    if results.rows[unknown[0]] == AMBIGUOUS:
        cause = f"several images of the split fit {image:.200}. Give it with its folder."
    else:
        cause = (
            f"the split has no image {image:.200}; its ids look like {truth.ids[0]}. Name the "
            "split that the detections were made on with --split."
        )
    raise UserError(f"{record.place}: {cause}")


def _refuse_wrong_categories(
    path: Path, records: list[_Record], results: Results, truth: Samples
) -> None:
    cause = mismatches.wrong_categories([record.category for record in records], results, truth)
    if (unknown := np.flatnonzero(results.labels == UNKNOWN)).size:
        record, ids = records[unknown[0]], list(labels_by_id(truth))
        listed = ", ".join(ids if len(ids) <= 20 else [*ids[:15], "...", ids[-1]])
        problem = f"category {record.category:.60} is not one of {listed}."
        raise UserError(f"{record.place}: {problem} {cause or ''}".strip())
    if cause:
        raise UserError(f"{path}: the detections' classes do not fit their objects. {cause}")
