"""Names the classes of the formats that give them as numbers."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from detect.data.classes import join_classes
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import RawImage
from detect.data.names import LABEL_WORDS, split_of_folder
from detect.data.readers import yolo_config
from detect.data.readers.yolo_config import Names
from detect.data.samples import Id
from detect.errors import UserError


def is_class_list(path: Path) -> bool:
    name = path.name.lower()
    return name in ("classes.txt", "labels.txt", "_darknet.labels") or name.endswith(".names")


def finder(folder: Folder, findings: Findings) -> Callable[[Path], Names | None]:
    """Returns a lookup of the class list in or above a folder, else of the source's only one."""

    def names_in(files: Sequence[Path]) -> Names | None:
        lists = {
            path: yolo_config.read_names(path, findings) for path in filter(is_class_list, files)
        }
        if not lists and (configs := yolo_config.find_configs(files)):
            return yolo_config.read_class_names(yolo_config.only(configs), findings)
        if len({tuple(names.values()) for names in lists.values()}) > 1:
            raise UserError(f"{' and '.join(map(str, lists))} list different classes. Keep one.")
        return next(iter(lists.values()), None)

    @cache
    def nearest(directory: Path) -> Names | None:
        is_subfolder = directory.name.lower() in LABEL_WORDS or split_of_folder(directory.name)
        if names := names_in(folder.files_in(directory)):
            return names
        if is_subfolder or folder.root in directory.parents:
            return nearest(directory.parent)
        return names_in(folder.files)

    return nearest


def name_of(index: int, names: Names | None) -> str:
    return (names.get(index) or f"class {index}") if names else str(index)


def classes_of(
    raw_images: Sequence[RawImage], lists: Sequence[Names | None], findings: Findings
) -> list[str]:
    """Joins the class lists of a source, and adds the classes of the files that have none."""
    longest_first = sorted(filter(None, lists), key=len, reverse=True)
    classes = list(join_classes([*names.values()] for names in longest_first))
    if not all(lists):
        used = {item.name for raw in raw_images for item in raw.objects}.difference(classes)
        numbers = sorted(filter(str.isdecimal, used), key=lambda name: (len(name), name))
        for name in numbers:
            findings.add_once("unnamed_classes", name)
        unlisted = [] if any(lists) else sorted(used.difference(numbers))
        classes += numbers + unlisted
    return classes


def category_ids(lists: Sequence[Names | None]) -> dict[str, Id]:
    """Returns each class's position from 1 if repeats or gaps in the list would shift it."""
    ids: dict[str, Id] = {}
    for index, name in max(filter(None, lists), key=len, default={}).items():
        ids.setdefault(name, index + 1)
    return {} if list(ids.values()) == list(range(1, len(ids) + 1)) else ids
