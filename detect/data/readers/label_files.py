"""Finds and reads label files of plain text, one for each image: YOLO's, KITTI's and DOTA's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from detect.data.ingest.conventions import Convention
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import ANY_FILE, RawDataset, RawImage, Units
from detect.data.names import folder_of, split_of_file
from detect.data.parsing import read_lines
from detect.data.readers import class_lists, dota, kitti, yolo
from detect.data.readers.yolo_config import Names
from detect.errors import UserError

READERS = {"kitti": kitti, "dota": dota, "yolo": yolo}
OTHER = "other"  # Captions, calibrations and the like, which are also named after images.

_EMPTY = "empty"
_MAX_OPENED = 200  # To tell the format of a folder, this many files are opened at most,
_MAX_SAMPLED = 9  # until this many have a row.


def by_format(folder: Folder) -> dict[str, list[Path]]:
    """Returns the text files named after an image, and the label files among them that are not.

    All files of one folder have the same format, which may be `OTHER`.
    """
    texts = [path for path in folder.files if may_hold_labels(path)]
    if not texts:
        return {}
    index = folder.index_for([path.stem for path in texts])
    has_image = [index.has(path.stem) for path in texts]
    samples: dict[Path, list[Path]] = defaultdict(list)
    for path, paired in zip(texts, has_image, strict=True):
        if paired or "labels" in path.parts[-3:-1] or path.parts[-2] in ("label_2", "labelTxt"):
            samples[folder_of(path)] += [path] if paired or holds_labels(path) else []
    formats = {parent: format_of(paths) for parent, paths in samples.items()}
    usual = next((format for format in READERS if format in formats.values()), "yolo")
    files = defaultdict(list)
    for path, paired in zip(texts, has_image, strict=True):
        if (format := formats.get(folder_of(path))) and (paired or holds_labels(path)):
            files[usual if format == _EMPTY else format].append(path)
    return dict(files)


def format_of(paths: Sequence[Path]) -> str:
    """Returns the format that most of the first files have."""
    formats = (format for format in map(_format_of_file, paths[:_MAX_OPENED]) if format != _EMPTY)
    if not (counts := Counter(islice(formats, _MAX_SAMPLED))):
        return _EMPTY
    return max(counts, key=lambda format: (format != OTHER, counts[format]))


def may_hold_labels(path: Path) -> bool:
    return path.name.lower().endswith(".txt") and not class_lists.is_class_list(path)


def holds_labels(path: Path) -> bool:
    """Tells whether a text file with no image holds label rows, rather than a note or a list."""
    try:
        lines = read_lines(path)
    except UserError:
        return False
    if not lines:
        return not split_of_file(path.stem)
    return any(reader.recognises(lines[0][1]) for reader in READERS.values())


def read(
    format: str, paths: Sequence[Path], folder: Folder, findings: Findings, names: Names | None
) -> RawDataset:
    """Reads label files that no list or `data.yaml` assigns to splits. The caller pairs them."""
    if format in ("kitti", "dota"):
        raw_images = [_read_file(path, READERS[format].add_row, findings) for path in paths]
        return RawDataset(format, raw_images, states_sizes=False)
    reader = YoloFiles(folder, names, findings)
    return reader.dataset([reader.read(path) for path in paths])


class YoloFiles:
    """Reads YOLO's label files, each with the given class names or else with the nearest list."""

    def __init__(self, folder: Folder, names: Names | None, findings: Findings):
        self._given, self._findings = names, findings
        self._nearest = class_lists.finder(folder, findings)
        self._lists: dict[Path, Names | None] = {}

    def read(self, path: Path) -> RawImage:
        if (parent := folder_of(path)) not in self._lists:
            self._lists[parent] = self._given or self._nearest(parent)
        raw = _read_file(path, partial(yolo.add_row, names=self._lists[parent]), self._findings)
        raw.units = Units.FRACTIONS
        return raw

    def dataset(self, raw_images: list[RawImage]) -> RawDataset:
        lists = list(self._lists.values())
        classes = class_lists.classes_of(raw_images, lists, self._findings)
        dataset = RawDataset("yolo", raw_images, classes, convention=Convention.CENTRE)
        dataset.category_ids[ANY_FILE] = class_lists.category_ids(lists)
        return dataset


def _format_of_file(path: Path) -> str:
    try:
        lines = read_lines(path)
    except UserError:
        return "yolo"  # Its reader will say what is wrong.
    if not lines:
        return _EMPTY
    formats = (format for format, reader in READERS.items() if reader.recognises(lines[0][1]))
    return next(formats, "yolo" if yolo.resembles(lines[0][1]) else OTHER)


def _read_file(path: Path, add_row: Callable[..., None], findings: Findings) -> RawImage:
    raw, line = RawImage(path.stem, path), 0
    try:
        for line, text in read_lines(path, findings):
            add_row(text, line, raw, findings)
    except UserError as error:
        findings.refuse(f"{path}, line {line}: {error}" if line else str(error))
    return raw
