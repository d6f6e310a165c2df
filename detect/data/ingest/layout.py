"""Completes annotations from the folder layout: image files, splits and background images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder, ImageIndex
from detect.data.ingest.raw import RawDataset, RawImage
from detect.data.ingest.unlabelled import leave_out_unlabelled
from detect.data.names import (
    DRAWN,
    UNSPLIT,
    folder_of,
    portable,
    role,
    split_of_file,
    split_of_folder,
    split_of_path,
    stem_of,
)


def attach_images(dataset: RawDataset, folder: Folder, findings: Findings) -> ImageIndex | None:
    """Finds each record's image file. For per-image label files, returns the index it searched."""
    raw_images = dataset.images
    if not dataset.one_file_per_image:
        folder.find(raw_images, findings)
        return None
    stems = [str(raw.id) for raw in raw_images]
    index = folder.index_for(stems)
    if not any(map(index.has, stems)):  # The label files are named in some other way.
        folder.find([raw for raw in raw_images if raw.name], findings)
        return index
    index.pair(raw_images, findings)
    for raw in raw_images:
        if raw.name and isinstance(raw.image, Path) and _is_stale(raw.name, raw.image):
            findings.add("stale_picture_name", raw)
    return index


def _is_stale(name: str, image: Path) -> bool:
    absolute = re.match(r"[A-Za-z]:|[/\\]", name)
    return portable(name) != image if absolute else portable(name).name != image.name


def split_by_names(
    dataset: RawDataset, folder: Folder, index: ImageIndex | None, findings: Findings
) -> None:
    """Assigns splits from the names of files and folders, and adds the background images."""
    root = folder.root
    by_file: dict[Path | str, str | None] = {}
    for raw in dataset.images:
        if raw.origin not in by_file:
            named_for_image = dataset.one_file_per_image or stem_of(raw.name) == raw.path.stem
            named = None if named_for_image else split_of_file(raw.path.name)
            by_file[raw.origin] = named or split_of_path(folder_of(raw.path), root)
        split = by_file[raw.origin]
        if not split and isinstance(raw.image, Path):
            split = split_of_path(folder_of(raw.image), folder.image_dir or root)
        if split and not raw.splits:
            raw.splits = (split,)
    if index:
        dataset.images += background_images(dataset.images, index, split_of_folder(root.name))
    report_unused_images(dataset, folder, index or folder.inside, findings)


def background_images(
    raw_images: list[RawImage], index: ImageIndex, only: str | None = None
) -> list[RawImage]:
    """Returns a record for each image with no label file, if its neighbours agree on the splits.

    `only` is the split that the whole source is named for. An image folder that is not named for
    it also holds the images of other splits, which must not become background.
    """
    splits, used = defaultdict(set), set()
    for raw in raw_images:
        if isinstance(raw.image, Path):
            splits[folder_of(raw.image)].add(raw.splits)
            used.add(raw.image)
    agreed = {}
    for parent, options in splits.items():
        if len(options) == 1 and (not only or only in map(split_of_folder, parent.parts)):
            agreed[parent] = options.pop()
    rest = (path for path in index.paths if path not in used and folder_of(path) in agreed)
    return [RawImage.background(path, agreed[folder_of(path)]) for path in rest]


def report_unused_images(
    dataset: RawDataset, folder: Folder, index: ImageIndex, findings: Findings
) -> None:
    """Counts the unused image files, and refuses a split with no labels unless it is test."""
    roles = {role(split) for raw in dataset.images for split in raw.splits}
    unlabelled = {}
    for path in _unused(dataset, index.paths):
        split = split_of_path(folder_of(path), folder.root)
        if split and roles and role(split) not in roles:
            unlabelled[split] = path.parent
        else:
            findings.add("unlisted", path)
    for split, parent in unlabelled.items():
        if role(split) == "test":
            findings.add("unlabelled_split", parent)
        else:
            findings.refuse(
                f"{parent}: the split {split} has images, but no labels under {folder.root}. Add "
                "them, or move the folder away."
            )


def count_unlisted(dataset: RawDataset, images: list[Path], findings: Findings) -> None:
    """Counts those of `images` that no record uses, under this path or through a link."""
    if unused := _unused(dataset, images):
        used = (raw.image for raw in dataset.images if isinstance(raw.image, Path))
        resolved = cache(Path.resolve)
        real = {(resolved(folder_of(path)), path.name) for path in used}
        for path in unused:
            if (resolved(folder_of(path)), path.name) not in real:
                findings.add("unlisted", path)


def _unused(dataset: RawDataset, images: Iterable[Path]) -> list[Path]:
    used = {raw.image for raw in dataset.images}
    return [path for path in images if path not in used and not path.stem.endswith(DRAWN)]


def finish_splits(
    dataset: RawDataset, folder: Folder, findings: Findings, *, pixels: bool, unlabelled: str
) -> None:
    """Gives each record a split and a unique id in it, and drops those with no image or labels."""

    def is_missing(raw: RawImage) -> bool:
        return not raw.image and (pixels or not raw.size)

    _assign_default_split(dataset.images)
    _drop_unlabelled_test(dataset, findings)
    leave_out_unlabelled(dataset, unlabelled, findings)
    is_partial = dataset.is_catalogue and not all(map(is_missing, dataset.images))
    for split, members in _by_split(dataset.images).items():
        missing = [raw for raw in members if is_missing(raw)]
        if len(missing) > len(members) / 2 and not is_partial:
            findings.refuse(
                f"{missing[0]}: its image is missing, as are {len(missing)} of the {len(members)} "
                f"in the split {split}. Looked {folder.searched}; name their folder with --images."
            )
        else:
            by_name = not dataset.one_file_per_image
            _refuse_duplicates([raw for raw in members if raw.image or by_name], findings)
            _make_ids_unique(members, folder.root)
    for raw in filter(is_missing, dataset.images):
        findings.add("missing_picture", raw)
    dataset.images = [raw for raw in dataset.images if not is_missing(raw)]


def _by_split(raw_images: list[RawImage]) -> dict[str, list[RawImage]]:
    splits = defaultdict(list)
    for raw in raw_images:
        for split in raw.splits:
            splits[split].append(raw)
    return splits


def _drop_unlabelled_test(dataset: RawDataset, findings: Findings) -> None:
    splits = _by_split(dataset.images)
    for split, members in splits.items():
        labelled = any(raw.objects or raw.label for raw in members)
        if role(split) == "test" and len(splits) > 1 and not labelled:
            findings.add("unlabelled_split", members[0].origin)
            for raw in members:
                raw.splits = tuple(other for other in raw.splits if other != split)
    dataset.images = [raw for raw in dataset.images if raw.splits]


def _assign_default_split(raw_images: list[RawImage]) -> None:
    """Assigns a split to the records that have none."""
    if not (unassigned := [raw for raw in raw_images if not raw.splits]):
        return
    roles = {role(split) for raw in raw_images for split in raw.splits}
    if roles <= {"train"}:  # Among `bus` and `car`, a folder named `train` is not a split.
        unassigned, name = raw_images, UNSPLIT
    else:
        name = "other" if roles & {"train", "trainval"} else "train"
    for raw in unassigned:
        raw.splits = (name,)


def _refuse_duplicates(raw_images: list[RawImage], findings: Findings) -> None:
    first: dict[object, RawImage] = {}
    for raw in raw_images:
        key = raw.image or (raw.id, raw.name)
        if (other := first.setdefault(key, raw)).origin != raw.origin:
            findings.refuse(
                f"{other.origin} and {raw.origin} both label {raw.image or raw.name}. "
                "Give the path of just one of them, or of its folder."
            )
            return


def _make_ids_unique(raw_images: list[RawImage], root: Path) -> None:
    """Replaces ids that images share, as `a/1.jpg` and `b/1.jpg` do, by the images' paths."""
    counts = Counter(raw.id for raw in raw_images)
    for raw in raw_images:
        if counts[raw.id] > 1:
            path = raw.image if isinstance(raw.image, Path) else portable(raw.name)
            raw.id = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
