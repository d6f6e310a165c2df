"""Reads the config of a YOLO data set: `data.yaml`, or darknet's `.data`, names and image lists."""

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

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")

Names = dict[int, str]

_USUAL_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "obj.data")


class DataConfig(NamedTuple):
    path: Path
    names: Names | None
    splits: dict[str, list[Path]]  # folders of images, and lists of them


def find_config(files: Sequence[Path]) -> Path | None:
    """Returns the data set's config file, preferring the shallowest, then the usual names."""
    paths = [path for path in files if suffix_of(path) in CONFIG_SUFFIXES and _describes_data(path)]
    paths = [path for path in paths if len(path.parts) == min(len(p.parts) for p in paths)]
    paths = [path for path in paths if path.name.lower() in _USUAL_NAMES] or paths
    if len(paths) > 1:
        raise UserError(f"Several files describe data sets. Give one: {', '.join(map(str, paths))}")
    return paths[0] if paths else None


def read_config(path: Path, findings: Findings) -> DataConfig:
    """Reads the class names and the splits. Any other key, such as `download`, is ignored."""
    settings = _read_settings(path)
    if "kpt_shape" in settings:
        raise UserError(f"{path}: kpt_shape marks a set of keypoints. Export it as boxes alone.")
    splits = {}
    for split, value in settings.items():
        items = value if isinstance(value, list) else [value]
        values = [item for item in items if _is_set(item)]
        if not role(split) or not values:
            continue
        start = portable(settings["path"] if _is_set(settings.get("path")) else "")
        try:
            splits[split] = [_resolve(start / portable(item), path, findings) for item in values]
        except UserError as error:
            if role(split) != "test":  # Exports list a test split whether or not there is one.
                raise UserError(f"{path}, {split}: {error}") from None
            findings.add("unlabelled_split", f"{path}, {split}")
    return DataConfig(path, _class_names(settings, path, findings), splits)


def list_images(
    sources: Sequence[Path], base: Path, findings: Findings
) -> tuple[list[Path], list[RawImage]]:
    """Returns the images in folders and lists, and a record for each listed one that is missing."""
    images, missing = [], []
    for source in sources:
        if source.is_dir():
            images += find_images(source)
            continue
        resolved: dict[PurePath, Path] = {}
        for _, line in read_lines(source):
            written = portable(line)
            if written.parent not in resolved:
                matches = _matches(written, source.parent) or _matches(written, base)
                if len(matches) == 1:
                    resolved[written.parent] = matches[0].parent
                    if matches[0] not in (_join(source.parent, written), _join(base, written)):
                        findings.add("moved_path", f"{source} ({written.parent})")
            if written.parent in resolved and _exists(resolved[written.parent] / written.name):
                images.append(resolved[written.parent] / written.name)
            else:
                missing.append(RawImage(stem_of(line), source, line))
    return list(dict.fromkeys(images)), missing


def is_names_file(path: Path) -> bool:
    name = path.name.lower()
    return name in ("classes.txt", "labels.txt", "_darknet.labels") or name.endswith(".names")


def names_finder(folder: Folder) -> Callable[[Path], Names | None]:
    """Returns a lookup of the class list in or above a folder, else of the source's only one."""

    def names_in(files: Sequence[Path]) -> Names | None:
        lists = {path: _read_names(path) for path in files if is_names_file(path)}
        if not lists and (config := find_config(files)):
            return _class_names(_read_settings(config), config, Findings())
        if len({tuple(names.values()) for names in lists.values()}) > 1:
            raise UserError(f"{' and '.join(map(str, lists))} list different classes. Keep one.")
        return next(iter(lists.values()), None)

    @cache
    def nearest(directory: Path) -> Names | None:
        is_subfolder = directory.name.lower() in LABEL_WORDS or split_of_folder(directory.name)
        if names := names_in(walk(directory, depth=0)):
            return names
        if is_subfolder or folder.root in directory.parents:
            return nearest(directory.parent)
        return names_in(folder.files)

    return nearest


def _describes_data(path: Path) -> bool:
    try:
        return path.name.lower() in _USUAL_NAMES or "names" in _read_settings(path)
    except UserError:
        return False


def _read_settings(path: Path) -> dict[str, Any]:
    if suffix_of(path) == ".data":
        pairs = (line.partition("=") for line in read_text(path).splitlines())
        return {key.strip(): value.strip() for key, _, value in pairs}
    if not isinstance(settings := read_yaml(path), dict):
        raise UserError(f"{path}: expected the keys names, train and val.")
    return settings


def _is_set(value: Any) -> bool:
    return isinstance(value, str) and value not in ("", "~", "null", "None")


def _read_names(path: Path) -> Names:
    return dict(enumerate(class_name(line) for _, line in read_lines(path)))


def _class_names(settings: dict[str, Any], path: Path, findings: Findings) -> Names | None:
    names, key = settings.get("names"), "nc"
    if not names:
        return None
    if suffix_of(path) == ".data":
        try:
            names, key = _read_names(_resolve(portable(names), path, findings)), "classes"
        except UserError as error:
            raise UserError(f"{path}, names: {error}") from None
    elif isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(
        str(index).isdecimal() and isinstance(name, str) and name.strip()
        for index, name in names.items()
    ):
        raise UserError(f"{path}: names must be a list, as in [cat, dog], or map numbers to names.")
    if _is_set(settings.get(key)) and settings[key] != str(len(names)):
        raise UserError(f"{path}: {key} is {settings[key]}, but there are {len(names)} names.")
    return dict(sorted((int(index), class_name(name)) for index, name in names.items()))


def _resolve(written: PurePath, config: Path, findings: Findings) -> Path:
    matches = _matches(written, config.parent)
    if len(matches) != 1:
        cause = "several paths match" if matches else "no such path; tried"
        tried = ", ".join(map(str, matches or _candidates(written, config.parent)))
        raise UserError(f"{cause} {tried}. Make it relative to {config.parent}.")
    if matches[0] != _join(config.parent, written):
        findings.add("moved_path", f"{config} ({written})")
    return matches[0]


def _matches(written: PurePath, base: Path) -> list[Path]:
    """Returns the path as written if it exists, else its trailing parts that exist under `base`."""
    first, *others = _candidates(written, base)
    return [first] if _exists(first) else [path for path in others if _exists(path)]


def _candidates(written: PurePath, base: Path) -> list[Path]:
    parts = [part for part in written.parts if part not in ("..", written.anchor)]
    # `train/images` must not shrink to `images`, which would match every split.
    shortest = 2 if len(parts) > 1 and split_of_folder(parts[-2]) else 1
    endings = (base.joinpath(*parts[-n:]) for n in range(len(parts), shortest - 1, -1))
    return list(dict.fromkeys([_join(base, written), *endings]))


def _join(base: Path, written: PurePath) -> Path:
    return Path(os.path.normpath(base / written))


_exists = os.path.exists  # `Path.exists` raises on a name that is too long or forbidden.
