"""Reads the splits that a YOLO config or darknet's lists name, starting from their images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder, ImageIndex
from detect.data.ingest.raw import RawDataset, RawImage
from detect.data.names import IMAGE_WORDS, folder_of, is_image, portable, role, split_of_file, words
from detect.data.parsing import read_lines, suffix_of, walk
from detect.data.readers import yolo_config
from detect.data.readers.label_files import YoloFiles, holds_labels, may_hold_labels
from detect.data.readers.yolo_config import DataConfig
from detect.errors import UserError


def config_from_lists(folder: Folder, labels: Sequence[Path]) -> DataConfig:
    """Builds a config from the darknet image lists in a folder, such as `train.txt`."""
    lists = defaultdict(list)
    for path in sorted(set(folder.files).difference(labels)):
        if suffix_of(path) == ".txt" and (split := split_of_file(path.stem)):
            names = listed_images(path)
            if any(map(folder.index_for(names).has, names)):  # A note may mention an image too.
                lists[split].append(path)
    return DataConfig(folder.root, None, lists)


def listed_images(path: Path) -> list[str]:
    """Returns the lines of a list of images, and none of any other file."""
    try:
        lines = [line for _, line in read_lines(path)]
    except UserError:
        return []
    return lines if lines and is_image(portable(lines[0])) else []


def read(config: DataConfig, folder: Folder, findings: Findings) -> RawDataset:
    """Reads each split's images, with the labels beside them or in a parallel `labels` folder."""
    reader = YoloFiles(folder, config.names, findings)
    seen: dict[str, RawImage] = {}  # Splits may overlap, and a file is read and counted once.
    orphans: list[str] = []

    def label(paths: list[Path], index: ImageIndex, anywhere: bool) -> list[RawImage]:
        records = [seen.get(str(path)) or reader.read(path) for path in paths]
        index.pair(records, findings, anywhere=anywhere)
        return records

    for split, sources in config.splits.items():
        images, missing = yolo_config.list_images(sources, folder)
        parents = list(dict.fromkeys(map(folder_of, images)))
        # A list's folders may also hold the labels of other splits.
        whole = all(source.is_dir() for source in sources)
        index = ImageIndex(images, folder.root)
        usual = [path for parent in parents for path in _usual_labels(parent, folder)]
        files = [path for path in usual if index.has(path.stem) or (whole and holds_labels(path))]
        records = [raw for raw in label(files, index, whole) if raw.image or whole]
        if bare := _without_labels(images, records):
            index = ImageIndex(bare, folder.root)
            nearby = _nearby_labels(parents, sources if whole else [], {*usual}, folder)
            files = [path for path in nearby if index.has(path.stem) and holds_labels(path)]
            records += [raw for raw in label(files, index, whole) if raw.image]
            bare = _without_labels(bare, records)
            orphans += _orphans(nearby if whole else usual + nearby, parents, folder)
        if not records:
            _report_no_labels(split, config, parents, findings)
            continue
        background = [RawImage.background(path) for path in bare]
        for raw in records + background + missing:
            seen.setdefault(str(raw), raw).splits += (split,)
    dataset = reader.dataset(list(seen.values()))
    dataset.unused_labels = orphans
    return dataset


def images_of_other_splits(config: DataConfig, folder: Folder) -> list[Path]:
    """Returns the images in folders like `train_night` that lie beside the config's own."""
    sources = [source for sources in config.splits.values() for source in sources]
    own = {path for source in sources for path in (source, source.parent) if _names_a_split(path)}
    images: list[Path] = []
    for parent in sorted({path.parent for path in own if path.parent.is_relative_to(folder.root)}):
        for path in walk(parent, depth=0, folders=True, findings=folder.findings):
            if path not in own and _names_a_split(path) and path.is_dir():
                images += filter(is_image, walk(path, findings=folder.findings))
    return images


def _names_a_split(path: Path) -> bool:
    return any(map(role, words(path.name)))


def _orphans(texts: list[Path], image_dirs: list[Path], folder: Folder) -> list[str]:
    """Returns the stems of the label files that have no image, in any split."""
    files = (path for image_dir in image_dirs for path in folder.files_in(image_dir))
    index = ImageIndex(list(filter(is_image, files)), folder.root)
    return [path.stem for path in texts if not index.has(path.stem) and holds_labels(path)]


def _without_labels(images: list[Path], records: list[RawImage]) -> list[Path]:
    labelled = {raw.image for raw in records}
    return [path for path in images if path not in labelled]


def _usual_labels(image_dir: Path, folder: Folder) -> list[Path]:
    """Returns the text files of the first place for a folder's labels that has any."""
    for place in filter(Path.is_dir, _label_folders(image_dir)):
        if files := list(filter(may_hold_labels, folder.files_in(place))):
            return files
    return []


def _nearby_labels(
    image_dirs: Sequence[Path], roots: Sequence[Path], usual: set[Path], folder: Folder
) -> list[Path]:
    """Returns the other text files beside the images, or at any depth in the roots' `labels`."""
    files = [path for image_dir in image_dirs for path in folder.files_in(image_dir)]
    for place in filter(Path.is_dir, (_label_folders(root)[0] for root in roots)):
        files += folder.files_under(place)
    return [path for path in dict.fromkeys(filter(may_hold_labels, files)) if path not in usual]


def _label_folders(image_dir: Path) -> list[Path]:
    """Returns where an image folder's labels may be: its last `images` as `labels`, or itself."""
    for i, part in reversed(list(enumerate(image_dir.parts))):
        if part.lower() in IMAGE_WORDS:
            return [Path(*image_dir.parts[:i], "labels", *image_dir.parts[i + 1 :]), image_dir]
    return [image_dir]


def _report_no_labels(split: str, config: DataConfig, dirs: list[Path], findings: Findings) -> None:
    sources = ", ".join(map(str, config.splits[split]))
    if role(split) == "test":
        findings.add("unlabelled_split", sources)
    elif dirs:
        tried = " and ".join(map(str, _label_folders(dirs[0])))
        findings.refuse(f"{config.path}: the split {split} has no label files. Looked in {tried}.")
    else:
        findings.refuse(f"{config.path}: the split {split} has no images. Looked in {sources}.")
