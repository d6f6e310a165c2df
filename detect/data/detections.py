"""Stored detections: the result files of the VOC devkit, and COCO's results JSON."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detect.common.progress import log
from detect.data.classes import class_name, match_classes
from detect.data.names import stem_of
from detect.data.parsing import read_json, read_lines, suffix_of, to_float, walk
from detect.data.samples import Id, Samples, id_key
from detect.errors import UserError, suggest

FORMATS = ("voc", "coco")

VOC_SHIFT = np.array([1.0, 1.0, 0.0, 0.0])  # VOC counts pixels from 1 and includes both ends.
_VOC_FIELDS = ("the score", "xmin", "ymin", "xmax", "ymax")


class Results(NamedTuple):
    """The detections on a whole split, one row each, in any order. Equal scores keep that order."""

    rows: np.ndarray  # (k,) int, the image's index in the ground truth
    boxes: np.ndarray  # (k, 4) x1, y1, x2, y2 in continuous pixels of the upright image
    scores: np.ndarray  # (k,)
    labels: np.ndarray  # (k,) int, indices into the ground truth's classes

    def take(self, index: np.ndarray) -> "Results":
        """Returns the detections at `index`, an array of indices or a mask."""
        return Results(*(column[index] for column in self))


def read_detections(path: str | Path, truth: Samples) -> Results:
    """Reads a COCO results file, one VOC result file, or a folder of VOC result files."""
    path = Path(path)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    if suffix_of(path) == ".json" and path.is_file():
        return _read_coco(path, truth)
    files = [file for file in walk(path) if suffix_of(file) == ".txt"] if path.is_dir() else [path]
    by_label: dict[int, Path] = {}
    for file in files:
        label = _class_of_file(file, truth.classes)
        if label is None:
            log.warning("%s is skipped: its name does not end in a class of the data.", file)
        elif by_label.setdefault(label, file) != file:
            raise UserError(f"{by_label[label]} and {file} hold the same class. Move one away.")
    if not by_label:
        raise UserError(
            f"{path}: no result files. VOC's are named for their class, as in "
            f"comp4_det_test_{truth.classes[0]}.txt, and COCO's is one .json file."
        )
    images = _ImageRows(truth)
    parts = [_read_voc(file, label, images) for label, file in by_label.items()]
    return Results(*map(np.concatenate, zip(*parts, strict=True)))


def format_detections(results: Results, truth: Samples, format: str) -> dict[str, bytes]:
    """Returns VOC's result files by name, or COCO's one file under "", with the original ids."""
    if format not in FORMATS:
        raise UserError(f"Detections cannot be written as {format!r}. {suggest(format, FORMATS)}")
    ids = [truth.ids[row] for row in results.rows]
    boxes = np.array(results.boxes, np.float64).reshape(-1, 4)
    scores, labels = np.asarray(results.scores).tolist(), np.asarray(results.labels)
    if format == "coco":
        boxes[:, 2:] -= boxes[:, :2]
        categories = _category_ids(truth)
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
        files[f"comp4_det_test_{name}.txt"] = text.encode()
    return files


def write_detections(path: str | Path, results: Results, truth: Samples, format: str) -> None:
    """Writes a folder of VOC result files or one COCO results file."""
    for name, content in format_detections(results, truth, format).items():
        file = Path(path, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


class _ImageRows:
    """Finds an image's row by its id, or by a file name whose stem is that id."""

    def __init__(self, truth: Samples):
        keys = [id_key(id_) for id_ in truth.ids]
        self.rows = {key: row for row, key in enumerate(keys)}
        self.repeated = {key for key, count in Counter(keys).items() if count > 1}

    def row(self, id_: Any) -> int:
        key = id_key(id_)
        key = key if key in self.rows else stem_of(key)
        if key in self.repeated:
            raise UserError(f"several images of the split have the id {key}.")
        if key not in self.rows:
            raise UserError(
                f"the split has no image {key}; its ids look like {next(iter(self.rows))}. "
                "Name the split that the detections were made on with --split."
            )
        return self.rows[key]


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


def _read_voc(path: Path, label: int, images: _ImageRows) -> Results:
    rows, values = [], []
    for line_number, line in read_lines(path):
        id_, *fields = line.rsplit(maxsplit=5)
        try:
            if len(fields) != 5:
                raise UserError("expected: image score xmin ymin xmax ymax.")
            values.append(list(map(to_float, fields, _VOC_FIELDS)))
            rows.append(images.row(id_))
        except UserError as error:
            raise UserError(f"{path}, line {line_number}: {error}") from None
    table = np.array(values, np.float64).reshape(-1, 5)
    boxes = table[:, 1:] - VOC_SHIFT
    return Results(np.array(rows, int), boxes, table[:, 0], np.full(len(rows), label, np.int32))


def _category_ids(truth: Samples) -> list[Id]:
    """Returns each class's original id, or else a new one above the highest, starting from 1."""
    known = truth.category_ids
    last = max((int(id_) for id_ in known.values() if str(id_).isdecimal()), default=0)
    new = [name for name in truth.classes if name not in known]
    ids = {**known, **{name: last + n for n, name in enumerate(new, 1)}}
    return [ids[name] for name in truth.classes]


def _read_coco(path: Path, truth: Samples) -> Results:
    records = read_json(path)
    if not isinstance(records, list):
        raise UserError(f"{path}: COCO results are a list of image_id, category_id, bbox, score.")
    images = _ImageRows(truth)
    labels = dict.fromkeys(map(id_key, truth.category_ids.values()), -1)  # -1: not asked for
    labels |= {id_key(id_): label for label, id_ in enumerate(_category_ids(truth))}
    values = []
    for index, record in enumerate(records, 1):
        try:
            match record:
                case {"image_id": id_, "category_id": cat_id, "bbox": [_, _, _, _], "score": score}:
                    if id_key(cat_id) not in labels:
                        raise UserError(f"category {cat_id} is not one of {', '.join(labels)}.")
                    box = [to_float(value, "bbox") for value in record["bbox"]]
                    label = labels[id_key(cat_id)]
                    values.append([images.row(id_), label, to_float(score, "score"), *box])
                case _:
                    raise UserError("expected image_id, category_id, score and a bbox of four.")
        except UserError as error:
            raise UserError(f"{path}, detection {index}: {error}") from None
    table = np.array(values, np.float64).reshape(-1, 7)
    table = table[table[:, 1] >= 0]
    table[:, 5:] += table[:, 3:5]
    return Results(table[:, 0].astype(int), table[:, 3:], table[:, 2], table[:, 1].astype(np.int32))
