"""YOLO text: one file an image, one row a box, as class, centre and size in fractions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from detect.data.classes import join_classes
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder, ImageIndex
from detect.data.ingest.raw import Box, Object, RawDataset, RawImage, Units, enclosing_box
from detect.data.names import IMAGE_WORDS, is_image, portable, role, split_of_file
from detect.data.parsing import number, read_lines, suffix_of, walk
from detect.data.readers import yolo_setup
from detect.data.readers.yolo_setup import Names, Setup
from detect.errors import UserError

_MOST_FRACTION = 2.0  # A larger size is in pixels.
_LAYOUT = "A row is: class, centre x, centre y, width, height, as fractions of the image."


def label_files(folder: Folder) -> list[Path]:
    """The text files that share a stem with an image, and those like them that have lost it."""
    texts = [path for path in folder.files if _may_hold_labels(path)]
    if not texts:
        return []
    images = folder.images_for([path.stem for path in texts])
    homes = {path.parent for path in texts if images.has(path.stem)}
    homes |= {path.parent for path in texts if "labels" in path.parts[-3:-1]}
    return [
        path for path in texts if images.has(path.stem) or (path.parent in homes and _is_rows(path))
    ]


def setup_of_lists(folder: Folder, labels: Sequence[Path]) -> Setup:
    """The splits that darknet's lists of images, such as `train.txt`, make of a folder."""
    lists = defaultdict(list)
    for path in sorted(set(folder.files).difference(labels)):
        if suffix_of(path) == ".txt" and (split := split_of_file(path.stem)) and is_list(path):
            lists[split].append(path)
    return Setup(folder.root, None, lists)


def is_list(path: Path) -> bool:
    lines = read_lines(path)
    return bool(lines) and is_image(portable(lines[0][1]))


def read_labels(
    paths: Sequence[Path], folder: Folder, findings: Findings, names: Names | None = None
) -> RawDataset:
    """Label files that no list or `data.yaml` sorts into splits. Pairing is left to the caller."""
    nearest = yolo_setup.nearest_names(folder)
    lists = {path.parent: names or nearest(path.parent) for path in paths}
    entries = [_entry(path, lists[path.parent], findings) for path in paths]
    return _draft(entries, list(lists.values()), findings)


def read_splits(setup: Setup, folder: Folder, findings: Findings) -> RawDataset:
    """The images of each split, with the labels beside them or in the twin folder `labels`."""
    nearest = yolo_setup.nearest_names(folder)
    lists: dict[Path, Names | None] = {}
    entries: dict[str, RawImage] = {}  # Splits may overlap, and a file is read and counted once.
    for split, sources in setup.splits.items():
        paths, gone = yolo_setup.images_of(sources, folder.root, findings)
        images = ImageIndex(paths, folder.root)
        homes = list(dict.fromkeys(path.parent for path in paths))
        whole = all(source.is_dir() for source in sources)  # Else the folders hold others' too.
        files = [
            path
            for home in homes
            for path in _labels_of(home)
            if images.has(path.stem) or (whole and _is_rows(path))
        ]
        if not files:
            _without_labels(split, setup, homes, findings)
            continue
        lists |= {path.parent: setup.names or nearest(path.parent) for path in files}
        own = [entries.get(str(p)) or _entry(p, lists[p.parent], findings) for p in files]
        images.pair(own, findings)
        labelled = {entry.image for entry in own}
        own = [entry for entry in own if entry.image or whole]
        for entry in own + [RawImage.background(p) for p in paths if p not in labelled] + gone:
            entries.setdefault(str(entry), entry).splits += (split,)
    return _draft(list(entries.values()), list(lists.values()), findings)


def _without_labels(split: str, setup: Setup, homes: list[Path], findings: Findings) -> None:
    sources = ", ".join(map(str, setup.splits[split]))
    if role(split) == "test":
        findings.add("unlabelled_split", sources)
    elif homes:
        tried = " and ".join(map(str, _label_folders(homes[0])))
        findings.refuse(f"{setup.path}: the split {split} has no label files. Looked in {tried}.")
    else:
        findings.refuse(f"{setup.path}: the split {split} has no images. Looked in {sources}.")


def _label_folders(home: Path) -> list[Path]:
    """Where the labels of a folder's images may be: its last `images` swapped, or itself."""
    swaps = [i for i, part in enumerate(home.parts) if part.lower() in IMAGE_WORDS]
    return [*(Path(*home.parts[:i], "labels", *home.parts[i + 1 :]) for i in swaps[-1:]), home]


def _labels_of(home: Path) -> list[Path]:
    folders = [folder for folder in _label_folders(home) if folder.is_dir()]
    found = ([*filter(_may_hold_labels, walk(folder, depth=0))] for folder in folders)
    return next(filter(None, found), [])


def _may_hold_labels(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not yolo_setup.is_names_file(path)


def _is_rows(path: Path) -> bool:
    """Whether a file with no image is a label file all the same, and not a note or a list."""
    try:
        rows = [line.split() for _, line in read_lines(path)[:1]]
        widths = [len([number(cell, "") for cell in row]) for row in rows]
    except UserError:
        return False
    return widths[0] >= 5 if widths else not split_of_file(path.stem)


def _draft(entries: list[RawImage], lists: list[Names | None], findings: Findings) -> RawDataset:
    longest_first = sorted(filter(None, lists), key=len, reverse=True)
    classes = list(join_classes([*names.values()] for names in longest_first))
    if not all(lists):
        used = {item.name for entry in entries for item in entry.objects}.difference(classes)
        for name in sorted(filter(str.isdecimal, used), key=int):
            findings.add("unnamed_classes", name)
            classes.append(name)
    return RawDataset("yolo", entries, classes)


def _entry(path: Path, names: Names | None, findings: Findings) -> RawImage:
    entry = RawImage(path.stem, path, units=Units.FRACTIONS)
    with findings.collecting():
        for line, text in read_lines(path):
            try:
                index, box, polygon = _row(text)
            except UserError as error:
                raise UserError(f"{path}, line {line}: {error}") from None
            if polygon:
                findings.add("shape_to_box", path)
            name = names.get(index, f"class {index}") if names else str(index)
            entry.objects.append(Object(name, box, line))
    return entry


def _row(text: str) -> tuple[int, Box, bool]:
    """The class, the corners, and whether the row was a polygon."""
    cells = text.split()
    if len(cells) < 5:
        raise UserError(f"{len(cells)} of the 5 values, which spaces must separate. {_LAYOUT}")
    index = number(cells[0], "the class")
    values = [number(cell.replace(",", "."), "a coordinate") for cell in cells[1:]]
    if index < 0 or not index.is_integer():
        raise UserError(f"the class is {cells[0]}, but must be a whole number from 0. {_LAYOUT}")
    if len(cells) == 6:
        raise UserError(f"six columns; one is probably a confidence or a track id. {_LAYOUT}")
    if len(values) % 2 or _has_keypoints(values):
        raise UserError(f"{len(cells)} columns, probably a box followed by keypoints. {_LAYOUT}")
    if max(values[2:]) > _MOST_FRACTION:
        raise UserError(f"{max(values):g} is probably in pixels. {_LAYOUT}")
    if len(values) > 4:
        return int(index), enclosing_box(values[::2], values[1::2]), True
    x, y, width, height = values
    return int(index), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), False


def _has_keypoints(values: list[float]) -> bool:
    """Keypoints are x, y and a flag of 0, 1 or 2. A polygon on the border has a few 0s and 1s."""
    flags = values[6::3]
    return len(values) % 3 == 1 and {*flags} <= {0, 1, 2} and (2 in flags or len(flags) > 3)
