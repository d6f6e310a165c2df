"""Recognises the format of a source, and runs its reader to get a `RawDataset`."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detect.common.progress import track
from detect.data.ingest import layout
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import NotAnnotations, RawDataset, RawImage
from detect.data.names import UNSPLIT, split_of_file, split_of_path
from detect.data.parsing import read_json, read_text, read_xml, suffix_of
from detect.data.readers import class_folders, coco, csv, cvat, labelme, tfds, voc, yolo
from detect.data.readers.yolo_config import CONFIG_SUFFIXES, DataConfig, find_config, read_config
from detect.errors import UserError

_PARSERS = {"voc": voc, "cvat": cvat, "coco": coco, "labelme": labelme, "csv": csv}
_SUFFIXES = {
    "voc": (".xml",),
    "cvat": (".xml",),
    "coco": (".json",),
    "labelme": (".json",),
    "csv": (".csv", ".tsv"),
    "yolo": (),
}
_KNOWN = "VOC or CVAT XML, COCO or LabelMe JSON, YOLO text, CSV, or a folder for each class"


def read_raw(
    source: str, images: Path | None, findings: Findings, *, pixels: bool, unlabelled: str
) -> RawDataset:
    """Reads a source's records, with their images and splits. `voc:PATH` names the format."""
    prefix, colon, rest = source.partition(":")
    if colon and prefix == "tfds":
        return tfds.read(rest, findings)
    wanted = prefix if colon and prefix in _SUFFIXES else None
    path = _absolute(rest if wanted else source)
    if not path.exists():
        raise UserError(f"{path}: no such folder or file.")
    if images and not (images := _absolute(images)).is_dir():
        raise UserError(f"{images}: no such folder of images.")
    if (path / tfds.MARKER).is_file() and (path / "features.json").is_file():
        return tfds.read(str(path), findings)
    if path.is_dir():
        folder = Folder(path, images)
        dataset = _from_folder(folder, wanted, findings)
    else:
        folder = Folder(voc.devkit_of(path) or path.parent, images)
        dataset = _from_file(path, folder, findings)
    layout.finish_splits(dataset, folder, findings, pixels=pixels, unlabelled=unlabelled)
    return dataset


def _absolute(path: str | Path) -> Path:
    """Makes a path absolute without resolving links: `labels` is beside a linked `images`."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _from_file(path: Path, folder: Folder, findings: Findings) -> RawDataset:
    suffix = suffix_of(path)
    if suffix in CONFIG_SUFFIXES:
        return _from_yolo(path, folder, findings)
    if voc.devkit_of(path):
        return _from_folder(folder, "voc", findings, voc_list=path)
    if suffix != ".txt":
        format, document = _recognise(path)
        dataset = _PARSERS[format].parse(document, path, findings)
    elif yolo.is_list(path):
        return yolo.read_splits(DataConfig(path, None, {UNSPLIT: [path]}), folder, findings)
    else:
        dataset = yolo.read_labels([path], folder, findings)
    layout.attach_images(dataset, folder, findings)
    return dataset


def _from_folder(
    folder: Folder, wanted: str | None, findings: Findings, voc_list: Path | None = None
) -> RawDataset:
    config = find_config(folder.files) if wanted in (None, "yolo") else None
    labels = yolo.label_files(folder) if wanted in (None, "yolo") else []
    if labels and config and config.parent == folder.root:
        wanted = "yolo"  # A YOLO config in the root decides the format of the whole folder.
    parsed, failures = _parse_all(folder, wanted, findings)
    files = {format: list(by_file) for format, by_file in parsed.items()}
    if labels or (config and not files):
        files["yolo"] = labels
    if len(files) > 1:
        findings.errors.clear()
        raise UserError(_several_formats_message(folder.root, files))
    format = next(iter(files), None)
    if format is None and wanted and not failures:
        raise UserError(f"{folder.root}: found no {wanted} annotations in it.")
    if format is None:
        return _from_class_folders(folder, failures, findings)
    if format in parsed:
        dataset = RawDataset.join(list(parsed[format].values()))
    else:
        dataset = RawDataset(format, [])
    _handle_failures(failures, dataset, folder, findings)
    if format == "yolo":
        return _from_yolo(config, folder, findings, labels)
    index = layout.attach_images(dataset, folder, findings)
    lists = [voc_list] if voc_list else [path for path in folder.files if voc.devkit_of(path)]
    if format == "voc" and index and lists:
        dataset.images += layout.background_images(dataset.images, index)
        voc.apply_lists(dataset, lists, findings)
    else:
        layout.split_by_names(dataset, folder, index, findings)
    return dataset


def _from_yolo(
    path: Path | None, folder: Folder, findings: Findings, labels: Sequence[Path] = ()
) -> RawDataset:
    config = read_config(path, findings) if path else yolo.config_from_lists(folder, labels)
    if config.splits and not folder.image_dir:
        return yolo.read_splits(config, folder, findings)
    if not (labels := labels or yolo.label_files(folder)):
        raise UserError(f"{path}: found no label files under {folder.root}.")
    dataset = yolo.read_labels(labels, folder, findings, config.names)
    index = layout.attach_images(dataset, folder, findings)
    layout.split_by_names(dataset, folder, index, findings)
    return dataset


def _from_class_folders(
    folder: Folder, failures: dict[Path, UserError], findings: Findings
) -> RawDataset:
    """Reads class folders as a last resort, unless a file looks like broken annotations."""
    broken = [error for error in failures.values() if not isinstance(error, NotAnnotations)]
    if broken or not (dataset := class_folders.read(folder)):
        nothing = UserError(f"{folder.root}: found no annotations in it. Expected {_KNOWN}.")
        *others, last = broken or [*failures.values(), nothing]
        findings.errors += map(str, others)
        raise last
    for path in failures:
        findings.add("ignored_file", path)
    layout.report_unused_images(dataset, folder, folder.inside, findings)
    return dataset


def _parse_all(
    folder: Folder, wanted: str | None, findings: Findings
) -> tuple[dict[str, dict[Path, RawDataset]], dict[Path, UserError]]:
    """Returns the parsed files by format and path, and the errors of the other files."""
    suffixes = _SUFFIXES[wanted] if wanted else {*sum(_SUFFIXES.values(), ())}
    files = [p for p in folder.files if suffix_of(p) in suffixes and not coco.is_other_task(p)]
    parsed: dict[str, dict[Path, RawDataset]] = defaultdict(dict)
    failures = {}
    for path in track(files, "Reading annotations", len(files)):
        try:
            format, document = _recognise(path)
            if wanted in (None, format):
                parsed[format][path] = _PARSERS[format].parse(document, path, findings)
        except UserError as error:
            failures[path] = error.with_traceback(None)
    return parsed, failures


def _recognise(path: Path) -> tuple[str, Any]:
    """Returns a file's format and its parsed content."""
    suffix = suffix_of(path)
    if suffix == ".xml":
        root = read_xml(path)
        if format := {"annotation": "voc", "annotations": "cvat"}.get(root.tag.split("}")[-1]):
            return format, root
    elif suffix == ".json":
        match document := read_json(path, coco.drop_masks):
            case {"annotations": [{"caption": _} | {"segments_info": _}, *_]}:
                pass
            case {"images": _, "annotations": _}:
                return "coco", document
            case {"shapes": list()}:
                return "labelme", document
    elif suffix in _SUFFIXES["csv"]:
        return "csv", csv.recognise(read_text(path), path)
    elif suffix in (".zip", ".tar", ".tgz", ".rar", ".7z"):
        raise UserError(f"{path}: unpack this archive, and give the folder.")
    raise NotAnnotations(f"{path}: holds no boxes in a known format ({_KNOWN}).")


def _handle_failures(
    failures: dict[Path, UserError], dataset: RawDataset, folder: Folder, findings: Findings
) -> None:
    """Handles unparsed files: ignores unrelated ones, accepts empty labels, refuses the rest."""
    format = dataset.format
    for path, error in failures.items():
        named_for_split = split_of_file(path.name) or split_of_path(path.parent, folder.root)
        related = not isinstance(error, NotAnnotations) or (format == "csv" and named_for_split)
        if not related or suffix_of(path) not in _SUFFIXES[format]:
            findings.add("ignored_file", path)
        elif format in layout.ONE_FILE_PER_IMAGE and path.exists() and not path.stat().st_size:
            dataset.images.append(RawImage(path.stem, path))
        else:
            findings.refuse(str(error))


def _several_formats_message(root: Path, files: dict[str, list[Path]]) -> str:
    lines = []
    for format, paths in files.items():
        parent = Path(os.path.commonpath(paths))
        others = (path for other in files.keys() - {format} for path in files[other])
        mixed = any(path.is_relative_to(parent) for path in others)
        lines.append(f"{format}:{root}" if mixed else f"{parent}  (or {format}:{root})")
    return "\n    ".join([f"{root} holds annotations in several formats. Give one of:", *lines])
