"""Reads the config of a YOLO data set: `data.yaml`, or darknet's `.data`, names and image lists."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from detect.data.classes import class_name
from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import RawImage
from detect.data.names import is_image, portable, role, split_of_folder, stem_of
from detect.data.parsing import MAX_YAML_BYTES, read_lines, read_text, read_yaml, suffix_of
from detect.errors import UserError

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")

Names = dict[int, str]

_USUAL_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "obj.data")


class DataConfig(NamedTuple):
    path: Path
    names: Names | None
    splits: dict[str, list[Path]]  # images, folders of images, and lists of them


def find_configs(files: Sequence[Path], root: Path | None = None) -> list[Path]:
    """Returns the files that describe a data set: the shallowest, and of those the usual names.

    Below `root`, a file counts only if it has splits, since exported models list names too.
    """
    paths = [path for path in files if suffix_of(path) in CONFIG_SUFFIXES]
    paths = [path for path in paths if _describes_data(path, root not in (None, path.parent))]
    depth = min((len(path.parts) for path in paths), default=0)
    paths = [path for path in paths if len(path.parts) == depth]
    return [path for path in paths if path.name.lower() in _USUAL_NAMES] or paths


def only(configs: Sequence[Path]) -> Path:
    if len(configs) > 1:
        paths = ", ".join(map(str, configs))
        raise UserError(f"Several files describe data sets. Give one: {paths}")
    return configs[0]


def read_config(path: Path, findings: Findings) -> DataConfig:
    """Reads the class names and the splits. Any other key, such as `download`, is ignored."""
    settings = _read_settings(path, findings)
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


def read_class_names(path: Path, findings: Findings) -> Names | None:
    """Reads the class names of a config, and leaves its splits alone."""
    return _class_names(_read_settings(path, findings), path, findings)


def read_names(path: Path, findings: Findings) -> Names:
    return dict(enumerate(class_name(line) for _, line in read_lines(path, findings)))


def list_images(sources: Sequence[Path], folder: Folder) -> tuple[list[Path], list[RawImage]]:
    """Returns the images in folders and lists, and a record for each listed one that is missing."""
    base, findings = folder.root, folder.findings
    images: list[Path] = []
    missing = []
    for source in sources:
        if source.is_dir() or is_image(source):
            images += filter(is_image, folder.files_under(source) if source.is_dir() else [source])
            continue
        resolved: dict[PurePath, Path] = {}
        for _, line in read_lines(source, findings):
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


def _describes_data(path: Path, needs_splits: bool) -> bool:
    if path.name.lower() in _USUAL_NAMES:
        return True
    try:
        if not _mentions_names(read_text(path, limit=MAX_YAML_BYTES)):
            return False
        settings = _read_settings(path)
    except UserError:
        return False
    return "names" in settings and (not needs_splits or any(map(role, settings)))


def _mentions_names(text: str) -> bool:
    """Tells whether `names` may be a key at the top level, since parsing YAML is slow."""
    first = re.search(r"^( *)([^\s#%-])", text, re.MULTILINE)
    start = "" if not first or first[2] == "{" else f"^{first[1]}"
    return bool(re.search(start + r"""["']?names["']? *[:=]""", text, re.MULTILINE))


def _read_settings(path: Path, findings: Findings | None = None) -> dict[str, Any]:
    if suffix_of(path) == ".data":
        pairs = (line.partition("=") for _, line in read_lines(path, findings))
        return {key.strip(): value.strip() for key, _, value in pairs}
    if not isinstance(settings := read_yaml(path, findings), dict):
        raise UserError(f"{path}: expected the keys names, train and val.")
    return settings


def _is_set(value: Any) -> bool:
    return isinstance(value, str) and value not in ("", "~", "null", "None")


def _class_names(settings: dict[str, Any], path: Path, findings: Findings) -> Names | None:
    if "kpt_shape" in settings:
        raise UserError(f"{path}: kpt_shape marks a set of keypoints. Export it as boxes alone.")
    names, key = settings.get("names"), "nc"
    if not names:
        return None
    if suffix_of(path) == ".data":
        try:
            names, key = read_names(_resolve(portable(names), path, findings), findings), "classes"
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
    # Roboflow writes `../train/images` for its own folder, whatever lies beside that.
    own = config.parent.joinpath(*written.parts[1:])
    is_own = written.parts[:1] == ("..",) and len(written.parts) == 3 and role(written.parts[1])
    matches = [own] if is_own and _exists(own) else _matches(written, config.parent)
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
