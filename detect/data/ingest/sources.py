"""From what the user names to a draft: recognises the format and runs its reader."""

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
from detect.data.readers import class_folders, coco, csv, cvat, labelme, tfds, voc, yolo, yolo_setup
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


def gather(source: str, images: Path | None, findings: Findings, *, pixels: bool) -> RawDataset:
    """Every entry of a source, with its image and its splits. `voc:PATH` names the format."""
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
        draft = _from_folder(folder, wanted, findings)
    else:
        folder = Folder(voc.devkit_of(path) or path.parent, images)
        draft = _from_file(path, folder, findings)
    layout.settle(draft, folder, findings, pixels=pixels)
    return draft


def _absolute(path: str | Path) -> Path:
    """Links stay as they are: the twin of a linked `images` lies beside the link."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _from_file(path: Path, folder: Folder, findings: Findings) -> RawDataset:
    suffix = suffix_of(path)
    if suffix in yolo_setup.SUFFIXES:
        return _from_yolo(path, folder, findings)
    if voc.devkit_of(path):
        return _from_folder(folder, "voc", findings, voc_list=path)
    if suffix != ".txt":
        format, document = _recognise(path)
        draft = _PARSERS[format].parse(document, path, findings)
    elif yolo.is_list(path):
        return yolo.read_splits(yolo_setup.Setup(path, None, {UNSPLIT: [path]}), folder, findings)
    else:
        draft = yolo.read_labels([path], folder, findings)
    layout.attach_images(draft, folder, findings)
    return draft


def _from_folder(
    folder: Folder, wanted: str | None, findings: Findings, voc_list: Path | None = None
) -> RawDataset:
    setup = yolo_setup.find(folder.files) if wanted in (None, "yolo") else None
    labels = yolo.label_files(folder) if wanted in (None, "yolo") else []
    if labels and setup and setup.parent == folder.root:
        wanted = "yolo"  # A description at the top speaks for the whole folder.
    drafts, failures = _parse_all(folder, wanted, findings)
    found = {format: list(by_file) for format, by_file in drafts.items()}
    if labels or (setup and not found):
        found["yolo"] = labels
    if len(found) > 1:
        findings.errors.clear()
        raise UserError(_several_formats(folder.root, found))
    format = next(iter(found), None)
    if format is None and wanted and not failures:
        raise UserError(f"{folder.root}: found no {wanted} annotations in it.")
    if format is None:
        return _from_class_folders(folder, failures, findings)
    draft = (
        RawDataset.join(list(drafts[format].values()))
        if format in drafts
        else RawDataset(format, [])
    )
    _judge_failures(failures, draft, folder, findings)
    if format == "yolo":
        return _from_yolo(setup, folder, findings, labels)
    images = layout.attach_images(draft, folder, findings)
    lists = [voc_list] if voc_list else [path for path in folder.files if voc.devkit_of(path)]
    if format == "voc" and images and lists:
        draft.entries += layout.background(draft.entries, images)
        voc.apply_lists(draft, lists, findings)
    else:
        layout.split_by_names(draft, folder, images, findings)
    return draft


def _from_yolo(
    path: Path | None, folder: Folder, findings: Findings, labels: Sequence[Path] = ()
) -> RawDataset:
    setup = yolo_setup.read(path, findings) if path else yolo.setup_of_lists(folder, labels)
    if setup.splits and not folder.images:
        return yolo.read_splits(setup, folder, findings)
    if not (labels := labels or yolo.label_files(folder)):
        raise UserError(f"{path}: found no label files under {folder.root}.")
    draft = yolo.read_labels(labels, folder, findings, setup.names)
    layout.split_by_names(draft, folder, layout.attach_images(draft, folder, findings), findings)
    return draft


def _from_class_folders(
    folder: Folder, failures: dict[Path, UserError], findings: Findings
) -> RawDataset:
    """The last resort, unless a file looks like annotations gone wrong."""
    broken = [error for error in failures.values() if not isinstance(error, NotAnnotations)]
    if broken or not (draft := class_folders.read(folder)):
        nothing = UserError(f"{folder.root}: found no annotations in it. It can hold {_KNOWN}.")
        *others, last = broken or [*failures.values(), nothing]
        findings.errors += map(str, others)
        raise last
    for path in failures:
        findings.add("ignored_file", path)
    layout.account_for_rest(draft, folder, folder.inside, findings)
    return draft


def _parse_all(
    folder: Folder, wanted: str | None, findings: Findings
) -> tuple[dict[str, dict[Path, RawDataset]], dict[Path, UserError]]:
    """The draft of each file by its format, and why the other files gave none."""
    suffixes = _SUFFIXES[wanted] if wanted else {*sum(_SUFFIXES.values(), ())}
    files = [p for p in folder.files if suffix_of(p) in suffixes and not coco.is_other_task(p)]
    drafts: dict[str, dict[Path, RawDataset]] = defaultdict(dict)
    failures = {}
    for path in track(files, "Reading annotations", len(files)):
        try:
            format, document = _recognise(path)
            if wanted in (None, format):
                drafts[format][path] = _PARSERS[format].parse(document, path, findings)
        except UserError as error:
            failures[path] = error.with_traceback(None)
    return drafts, failures


def _recognise(path: Path) -> tuple[str, Any]:
    """A file's format and its parsed content."""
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


def _judge_failures(
    failures: dict[Path, UserError], draft: RawDataset, folder: Folder, findings: Findings
) -> None:
    """A file that gave no draft lies there by chance, or labels nothing, or is refused."""
    for path, error in failures.items():
        named_for_split = split_of_file(path.name) or split_of_path(path.parent, folder.root)
        meant = not isinstance(error, NotAnnotations) or (draft.format == "csv" and named_for_split)
        if not meant or suffix_of(path) not in _SUFFIXES[draft.format]:
            findings.add("ignored_file", path)
        elif (
            draft.format in layout.ONE_FILE_PER_IMAGE and path.exists() and not path.stat().st_size
        ):
            draft.entries.append(RawImage(path.stem, path))
        else:
            findings.refuse(str(error))


def _several_formats(root: Path, found: dict[str, list[Path]]) -> str:
    lines = []
    for format, paths in found.items():
        home = Path(os.path.commonpath(paths))
        others = (path for other in found.keys() - {format} for path in found[other])
        mixed = any(path.is_relative_to(home) for path in others)
        lines.append(f"{format}:{root}" if mixed else f"{home}  (or {format}:{root})")
    return "\n    ".join([f"{root} holds annotations in several formats. Give one of:", *lines])
