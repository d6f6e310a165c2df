"""YOLO text: one file per image and one row per box, as class and normalised centre and size."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from detect.data.classes import join_classes
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder, ImageIndex
from detect.data.ingest.raw import Box, Object, RawDataset, RawImage, Units, enclosing_box
from detect.data.names import IMAGE_WORDS, is_image, portable, role, split_of_file
from detect.data.parsing import read_lines, suffix_of, to_float, walk
from detect.data.readers import yolo_config
from detect.data.readers.yolo_config import DataConfig, Names
from detect.errors import UserError

_MAX_FRACTION = 2.0  # A larger size is in pixels.
_ROW_HELP = "A row is: class, centre x, centre y, width, height, as fractions of the image."


def label_files(folder: Folder) -> list[Path]:
    """Returns the text files that share a stem with an image, and label files without one."""
    texts = [path for path in folder.files if _may_hold_labels(path)]
    if not texts:
        return []
    index = folder.index_for([path.stem for path in texts])
    dirs = {path.parent for path in texts if index.has(path.stem)}
    dirs |= {path.parent for path in texts if "labels" in path.parts[-3:-1]}
    return [
        path
        for path in texts
        if index.has(path.stem) or (path.parent in dirs and _has_labels(path))
    ]


def config_from_lists(folder: Folder, labels: Sequence[Path]) -> DataConfig:
    """Builds a config from the darknet image lists in a folder, such as `train.txt`."""
    lists = defaultdict(list)
    for path in sorted(set(folder.files).difference(labels)):
        if suffix_of(path) == ".txt" and (split := split_of_file(path.stem)) and is_list(path):
            lists[split].append(path)
    return DataConfig(folder.root, None, lists)


def is_list(path: Path) -> bool:
    lines = read_lines(path)
    return bool(lines) and is_image(portable(lines[0][1]))


def read_labels(
    paths: Sequence[Path], folder: Folder, findings: Findings, names: Names | None = None
) -> RawDataset:
    """Reads label files that no list or `data.yaml` assigns to splits. The caller pairs them."""
    nearest = yolo_config.names_finder(folder)
    class_lists = {path.parent: names or nearest(path.parent) for path in paths}
    raw_images = [_read_file(path, class_lists[path.parent], findings) for path in paths]
    return _build_dataset(raw_images, list(class_lists.values()), findings)


def read_splits(config: DataConfig, folder: Folder, findings: Findings) -> RawDataset:
    """Reads each split's images, with the labels beside them or in a parallel `labels` folder."""
    nearest = yolo_config.names_finder(folder)
    names: dict[Path, Names | None] = {}
    seen: dict[str, RawImage] = {}  # Splits may overlap, and a file is read and counted once.
    for split, sources in config.splits.items():
        paths, missing = yolo_config.list_images(sources, folder.root, findings)
        index = ImageIndex(paths, folder.root)
        parents = list(dict.fromkeys(path.parent for path in paths))
        # A list's folders may also hold the labels of other splits.
        all_folders = all(source.is_dir() for source in sources)
        files = [
            path
            for parent in parents
            for path in _label_files_of(parent)
            if index.has(path.stem) or (all_folders and _has_labels(path))
        ]
        if not files:
            _report_no_labels(split, config, parents, findings)
            continue
        names |= {path.parent: config.names or nearest(path.parent) for path in files}
        records = [seen.get(str(p)) or _read_file(p, names[p.parent], findings) for p in files]
        index.pair(records, findings)
        labelled = {raw.image for raw in records}
        records = [raw for raw in records if raw.image or all_folders]
        background = [RawImage.background(path) for path in paths if path not in labelled]
        for raw in records + background + missing:
            seen.setdefault(str(raw), raw).splits += (split,)
    return _build_dataset(list(seen.values()), list(names.values()), findings)


def _report_no_labels(split: str, config: DataConfig, dirs: list[Path], findings: Findings) -> None:
    sources = ", ".join(map(str, config.splits[split]))
    if role(split) == "test":
        findings.add("unlabelled_split", sources)
    elif dirs:
        tried = " and ".join(map(str, _label_folders(dirs[0])))
        findings.refuse(f"{config.path}: the split {split} has no label files. Looked in {tried}.")
    else:
        findings.refuse(f"{config.path}: the split {split} has no images. Looked in {sources}.")


def _label_folders(image_dir: Path) -> list[Path]:
    """Returns where an image folder's labels may be: its last `images` as `labels`, or itself."""
    for i, part in reversed(list(enumerate(image_dir.parts))):
        if part.lower() in IMAGE_WORDS:
            return [Path(*image_dir.parts[:i], "labels", *image_dir.parts[i + 1 :]), image_dir]
    return [image_dir]


def _label_files_of(image_dir: Path) -> list[Path]:
    for folder in filter(Path.is_dir, _label_folders(image_dir)):
        if files := [path for path in walk(folder, depth=0) if _may_hold_labels(path)]:
            return files
    return []


def _may_hold_labels(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not yolo_config.is_names_file(path)


def _has_labels(path: Path) -> bool:
    """Whether a text file with no image holds label rows, rather than a note or a list."""
    try:
        rows = [line.split() for _, line in read_lines(path)[:1]]
        widths = [len([to_float(cell, "") for cell in row]) for row in rows]
    except UserError:
        return False
    return widths[0] >= 5 if widths else not split_of_file(path.stem)


def _build_dataset(
    raw_images: list[RawImage], class_lists: list[Names | None], findings: Findings
) -> RawDataset:
    longest_first = sorted(filter(None, class_lists), key=len, reverse=True)
    classes = list(join_classes([*names.values()] for names in longest_first))
    if not all(class_lists):
        used = {item.name for raw in raw_images for item in raw.objects}.difference(classes)
        for name in sorted(filter(str.isdecimal, used), key=int):
            findings.add("unnamed_classes", name)
            classes.append(name)
    return RawDataset("yolo", raw_images, classes)


def _read_file(path: Path, names: Names | None, findings: Findings) -> RawImage:
    raw = RawImage(path.stem, path, units=Units.FRACTIONS)
    with findings.collecting():
        for line, text in read_lines(path):
            try:
                index, box, polygon = _parse_row(text)
            except UserError as error:
                raise UserError(f"{path}, line {line}: {error}") from None
            if polygon:
                findings.add("shape_to_box", path)
            name = names.get(index, f"class {index}") if names else str(index)
            raw.objects.append(Object(name, box, line))
    return raw


def _parse_row(text: str) -> tuple[int, Box, bool]:
    """Parses a row into its class index, its corners, and whether it was a polygon."""
    cells = text.split()
    if len(cells) < 5:
        raise UserError(f"{len(cells)} of the 5 values, which spaces must separate. {_ROW_HELP}")
    index = to_float(cells[0], "the class")
    values = [to_float(cell.replace(",", "."), "a coordinate") for cell in cells[1:]]
    if index < 0 or not index.is_integer():
        raise UserError(f"the class is {cells[0]}, but must be an integer from 0. {_ROW_HELP}")
    if len(cells) == 6:
        raise UserError(f"six columns; one is probably a confidence or a track id. {_ROW_HELP}")
    if len(values) % 2 or _has_keypoints(values):
        raise UserError(f"{len(cells)} columns, probably a box followed by keypoints. {_ROW_HELP}")
    if max(values[2:]) > _MAX_FRACTION:
        raise UserError(f"{max(values):g} is probably in pixels. {_ROW_HELP}")
    if len(values) > 4:
        return int(index), enclosing_box(values[::2], values[1::2]), True
    x, y, width, height = values
    return int(index), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), False


def _has_keypoints(values: list[float]) -> bool:
    """Detects keypoints, (x, y, flag of 0, 1 or 2). A border polygon has a few 0s and 1s too."""
    flags = values[6::3]
    return len(values) % 3 == 1 and {*flags} <= {0, 1, 2} and (2 in flags or len(flags) > 3)
