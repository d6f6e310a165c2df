"""Runs the reader that a source needs, and completes its records from the folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from detect.data.ingest import formats, layout
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import RawDataset
from detect.data.ingest.survey import Survey, labels_in_other_formats
from detect.data.names import UNSPLIT, is_image, role
from detect.data.parsing import suffix_of
from detect.data.readers import class_folders, label_files, tfds, voc, yolo_config, yolo_splits
from detect.data.readers.yolo_config import CONFIG_SUFFIXES, DataConfig, find_configs
from detect.data.streaming import Skeletons
from detect.errors import UserError

FORMATS = (*formats.SUFFIXES, *label_files.READERS)


def read_raw(
    source: str,
    image_dir: str | Path | None,
    skeletons: Skeletons,
    findings: Findings,
    pixels: bool,
    unlabelled: str,
    most_read: float,
) -> RawDataset:
    """Reads a source's records, with their images and splits. `voc:PATH` names the format.

    `most_read` is as for `tfds.read`.
    """
    prefix, colon, rest = source.partition(":")
    if colon and prefix == "tfds":
        return tfds.read(skeletons.local(tfds.locate(rest)), skeletons, findings, most_read)
    wanted = prefix if colon and prefix in FORMATS else None
    path = _absolute(skeletons.local(rest if wanted else source))
    if not path.exists():
        raise UserError(f"{path}: no such folder or file.")
    images = _absolute(skeletons.local(image_dir)) if image_dir else None
    if images and not images.is_dir():
        raise UserError(f"{images}: no such folder of images.")
    if (path / tfds.MARKER).is_file() and (path / "features.json").is_file():
        return tfds.read(path, skeletons, findings, most_read)
    if path.is_dir():
        folder = Folder(path, findings, images)
        dataset = _from_folder(folder, wanted, findings)
        dataset.unused_labels += labels_in_other_formats(dataset, folder)
    else:
        folder = Folder(voc.devkit_of(path) or path.parent, findings, images)
        dataset = _from_file(path, folder, findings)
    layout.finish_splits(dataset, folder, findings, pixels=pixels, unlabelled=unlabelled)
    return dataset


def _absolute(path: str | Path) -> Path:
    """Makes a path absolute without resolving links: `labels` is beside a linked `images`."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _from_file(path: Path, folder: Folder, findings: Findings) -> RawDataset:
    suffix = suffix_of(path)
    if suffix in CONFIG_SUFFIXES:
        return _from_yolo(yolo_config.read_config(path, findings), folder, findings)
    if voc.devkit_of(path):
        is_kitti = (folder.root / "training" / "label_2").is_dir()
        return _from_folder(folder, "kitti" if is_kitti else "voc", findings, voc_list=path)
    if suffix != ".txt":
        dataset = formats.recognise(path).parse(findings)
    else:
        formats.refuse_wider_face(path)
        if yolo_splits.listed_images(path):
            return yolo_splits.read(DataConfig(path, None, {UNSPLIT: [path]}), folder, findings)
        dataset = label_files.read(label_files.format_of([path]), [path], folder, findings, None)
    layout.attach_images(dataset, folder, findings)
    return dataset


def _from_folder(
    folder: Folder, wanted: str | None, findings: Findings, voc_list: Path | None = None
) -> RawDataset:
    texts = {} if wanted in formats.SUFFIXES else label_files.by_format(folder)
    unrelated = texts.pop(label_files.OTHER, [])
    configs = [] if wanted not in (None, "yolo") else find_configs(folder.files, folder.root)
    if "yolo" in texts and configs and configs[0].parent == folder.root:
        wanted = "yolo"  # A YOLO config in the root decides the format of the whole folder.
    texts = {format: paths for format, paths in texts.items() if wanted in (None, format)}
    survey = Survey(folder, wanted, texts, findings)
    for path in unrelated:
        findings.add("ignored_file", path)

    format = survey.only_format() or ("yolo" if configs else None)
    if format is None:
        return _from_class_folders(folder, wanted, survey, findings)
    if format == "yolo":
        survey.settle_failures(RawDataset(format, []))
        labels = texts.get(format, [])
        if configs:
            config = yolo_config.read_config(yolo_config.only(configs), findings)
        else:
            config = yolo_splits.config_from_lists(folder, labels)
        return _from_yolo(config, folder, findings, labels)
    if format in texts:
        dataset = label_files.read(format, texts[format], folder, findings, None)
    else:
        dataset = survey.joined()
    refused = survey.settle_failures(dataset)
    _pair_and_split(dataset, folder, findings, voc_list)
    if refused:  # They have kept their images from being reported as unlabelled too.
        dataset.images = [raw for raw in dataset.images if raw.origin not in refused]
    return dataset


def _pair_and_split(
    dataset: RawDataset, folder: Folder, findings: Findings, voc_list: Path | None = None
) -> None:
    """Finds the images, and takes the splits from the lists in `ImageSets` or else from names."""
    index = layout.attach_images(dataset, folder, findings)
    lists = []
    if dataset.format in ("voc", "kitti"):
        lists = [voc_list] if voc_list else [path for path in folder.files if voc.devkit_of(path)]
    if dataset.format == "kitti":  # Its test images have no labels, and reuse the others' names.
        lists = [path for path in lists if role(path.stem) != "test"]
    if index and lists:
        dataset.images += layout.background_images(dataset.images, index)
        voc.apply_lists(dataset, lists, findings)
    else:
        layout.split_by_names(dataset, folder, index, findings)


def _from_yolo(
    config: DataConfig, folder: Folder, findings: Findings, labels: Sequence[Path] | None = None
) -> RawDataset:
    """Reads a YOLO set. `labels` are its label files, if the whole folder has been searched."""
    if config.splits and not folder.image_dir:
        dataset = yolo_splits.read(config, folder, findings)
        if labels is None:
            nearby = yolo_splits.images_of_other_splits(config, folder)
        else:
            nearby = [path for path in folder.files if is_image(path)]
        layout.count_unlisted(dataset, nearby, findings)
        return dataset
    if not (labels := labels or label_files.by_format(folder).get("yolo")):
        raise UserError(f"{config.path}: found no label files under {folder.root}.")
    dataset = label_files.read("yolo", labels, folder, findings, config.names)
    _pair_and_split(dataset, folder, findings)
    return dataset


def _from_class_folders(
    folder: Folder, wanted: str | None, survey: Survey, findings: Findings
) -> RawDataset:
    """Reads class folders as a last resort, unless a file holds annotations that were not read."""
    survey.refuse_unread_annotations()
    if wanted:
        survey.refuse_everything(f"{folder.root}: found no {wanted} annotations in it.")
    if not (dataset := class_folders.read(folder)):
        survey.refuse_everything(
            f"{folder.root}: found no annotations in it. Expected {formats.KNOWN}."
        )
    survey.settle_failures(dataset)
    layout.report_unused_images(dataset, folder, folder.inside, findings)
    return dataset
