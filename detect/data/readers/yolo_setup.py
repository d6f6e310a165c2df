"""What stands around YOLO's labels: `data.yaml`, and darknet's `.data`, names and lists."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from detect.data.classes import class_name
from detect.data.images import find_images
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import RawImage
from detect.data.names import LABEL_WORDS, portable, role, split_of_folder, stem_of
from detect.data.parsing import read_lines, read_text, read_yaml, suffix_of, walk
from detect.errors import UserError

SUFFIXES = (".yaml", ".yml", ".data")

Names = dict[int, str]

_USUAL = ("data.yaml", "data.yml", "dataset.yaml", "obj.data")


class Setup(NamedTuple):
    path: Path
    names: Names | None
    splits: dict[str, list[Path]]  # folders of images, and lists of them


def find(files: Sequence[Path]) -> Path | None:
    """The one file that describes the data set, looking no deeper than needed."""
    found = [path for path in files if suffix_of(path) in SUFFIXES and _describes_data(path)]
    found = [path for path in found if len(path.parts) == min(len(p.parts) for p in found)]
    found = [path for path in found if path.name.lower() in _USUAL] or found
    if len(found) > 1:
        raise UserError(f"Several files describe data sets. Give one: {', '.join(map(str, found))}")
    return found[0] if found else None


def read(path: Path, findings: Findings) -> Setup:
    """Reads the names and the splits. Any other entry, such as `download`, is ignored."""
    settings = _settings(path)
    if "kpt_shape" in settings:
        raise UserError(f"{path}: kpt_shape marks a set of keypoints. Export it as boxes alone.")
    splits = {}
    for split, value in settings.items():
        values = [item for item in (value if isinstance(value, list) else [value]) if _given(item)]
        if not role(split) or not values:
            continue
        start = portable(settings["path"] if _given(settings.get("path")) else "")
        try:
            splits[split] = [_resolve(start / portable(item), path, findings) for item in values]
        except UserError as error:
            if role(split) != "test":  # Exports list a test split whether or not there is one.
                raise UserError(f"{path}, {split}: {error}") from None
            findings.add("unlabelled_split", f"{path}, {split}")
    return Setup(path, _names(settings, path, findings), splits)


def images_of(
    sources: Sequence[Path], base: Path, findings: Findings
) -> tuple[list[Path], list[RawImage]]:
    """The images in some folders and lists, and an entry for each listed one that is gone."""
    images, gone = [], []
    for source in sources:
        if source.is_dir():
            images += find_images(source)
            continue
        homes: dict[PurePath, Path] = {}
        for _, line in read_lines(source):
            written = portable(line)
            if written.parent not in homes:
                found = _matches(written, source.parent) or _matches(written, base)
                if len(found) == 1:
                    homes[written.parent] = found[0].parent
                    if found[0] not in (_join(source.parent, written), _join(base, written)):
                        findings.add("moved_path", f"{source} ({written.parent})")
            if written.parent in homes and _exists(homes[written.parent] / written.name):
                images.append(homes[written.parent] / written.name)
            else:
                gone.append(RawImage(stem_of(line), source, line))
    return list(dict.fromkeys(images)), gone


def is_names_file(path: Path) -> bool:
    name = path.name.lower()
    return name in ("classes.txt", "labels.txt", "_darknet.labels") or name.endswith(".names")


def nearest_names(folder: Folder) -> Callable[[Path], Names | None]:
    """For a folder of labels, the class list in it or above it; else the source's only one."""

    def agreed(files: Sequence[Path]) -> Names | None:
        lists = {path: _read_names(path) for path in files if is_names_file(path)}
        if not lists and (setup := find(files)):
            return _names(_settings(setup), setup, Findings())
        if len({tuple(names.values()) for names in lists.values()}) > 1:
            raise UserError(f"{' and '.join(map(str, lists))} list different classes. Keep one.")
        return next(iter(lists.values()), None)

    @cache
    def nearest(home: Path) -> Names | None:
        inner = home.name.lower() in LABEL_WORDS or split_of_folder(home.name)
        if (names := agreed(walk(home, depth=0))) or not (inner or folder.root in home.parents):
            return names or agreed(folder.files)
        return nearest(home.parent)

    return nearest


def _describes_data(path: Path) -> bool:
    try:
        return path.name.lower() in _USUAL or "names" in _settings(path)
    except UserError:
        return False


def _settings(path: Path) -> dict[str, Any]:
    if suffix_of(path) == ".data":
        pairs = (line.partition("=") for line in read_text(path).splitlines())
        return {key.strip(): value.strip() for key, _, value in pairs}
    if not isinstance(settings := read_yaml(path), dict):
        raise UserError(f"{path}: expected the entries names, train and val.")
    return settings


def _given(value: Any) -> bool:
    return isinstance(value, str) and value not in ("", "~", "null", "None")


def _read_names(path: Path) -> Names:
    return dict(enumerate(class_name(line) for _, line in read_lines(path)))


def _names(settings: dict[str, Any], path: Path, findings: Findings) -> Names | None:
    names, count = settings.get("names"), "nc"
    if not names:
        return None
    if suffix_of(path) == ".data":
        try:
            names, count = _read_names(_resolve(portable(names), path, findings)), "classes"
        except UserError as error:
            raise UserError(f"{path}, names: {error}") from None
    elif isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(
        str(index).isdecimal() and isinstance(name, str) and name.strip()
        for index, name in names.items()
    ):
        raise UserError(f"{path}: names must be a list, as in [cat, dog], or map numbers to names.")
    if _given(settings.get(count)) and settings[count] != str(len(names)):
        raise UserError(f"{path}: {count} is {settings[count]}, but there are {len(names)} names.")
    return dict(sorted((int(index), class_name(name)) for index, name in names.items()))


def _resolve(written: PurePath, setup: Path, findings: Findings) -> Path:
    found = _matches(written, setup.parent)
    if len(found) != 1:
        cause = "several paths fit" if found else "no such path; tried"
        tried = found or _candidates(written, setup.parent)
        raise UserError(f"{cause} {', '.join(map(str, tried))}. Write it from {setup.parent}.")
    if found[0] != _join(setup.parent, written):
        findings.add("moved_path", f"{setup} ({written})")
    return found[0]


def _matches(written: PurePath, base: Path) -> list[Path]:
    """The path as written if it exists, or else each of its endings that exists under `base`."""
    first, *others = _candidates(written, base)
    return [first] if _exists(first) else [path for path in others if _exists(path)]


def _candidates(written: PurePath, base: Path) -> list[Path]:
    parts = [part for part in written.parts if part not in ("..", written.anchor)]
    # `train/images` must not shrink to `images`, which would fit every split.
    shortest = 2 if len(parts) > 1 and split_of_folder(parts[-2]) else 1
    endings = (base.joinpath(*parts[-n:]) for n in range(len(parts), shortest - 1, -1))
    return list(dict.fromkeys([_join(base, written), *endings]))


def _join(base: Path, written: PurePath) -> Path:
    return Path(os.path.normpath(base / written))


_exists = os.path.exists  # `Path.exists` raises on a name that is too long or forbidden.
