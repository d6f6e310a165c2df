"""Infers splits, and which files are images, from the names of files and folders."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path, PurePath
from urllib.parse import unquote

UNSPLIT = "all"
DRAWN = ".drawn"
"""Ends the stem of a copy that `detect predict` has drawn boxes on."""

_IMAGE_SUFFIXES = {
    *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "bmp", "webp", "tif", "tiff", "gif"),
    *("ppm", "pgm", "jp2", "avif", "heic", "heif"),
}
_PLAIN_STEM = re.compile(r"[\w-]*", re.ASCII)
_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
IMAGE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "pictures", "photos"}
LABEL_WORDS = {"labels", "label", "annotations", "annotation", "anns", "xml", "xmls", "txt"}
_KIND_WORDS = IMAGE_WORDS | LABEL_WORDS
_FILLERS = _KIND_WORDS | {"set", "data", "obj"}


def role(split: str) -> str | None:
    """Maps any usual spelling of a split to train, val, test or trainval, and others to None."""
    return _ROLES.get(split.lower())


def split_order(split: str) -> int:
    return ["train", "val", "trainval", "test", None].index(role(split))


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def split_of_folder(name: str) -> str | None:
    """Returns the split in a folder's name: `val2017` and `train_images`, but not `test_tubes`."""
    keywords = [word for word in words(name) if word not in _FILLERS]
    return keywords[0] if len(keywords) == 1 and role(keywords[0]) else None


def split_of_file(name: str) -> str | None:
    """Returns the split in a list's or a table's name, such as `instances_val2017.json`."""
    splits = [word for word in words(name) if role(word)]
    if [role(split) for split in splits] == ["train", "val"]:
        return "trainval"
    return splits[-1] if splits else None


@lru_cache(4096)
def split_of_path(folder: PurePath, root: PurePath) -> str | None:
    """Returns the split of the outermost folder that names one, from below `root` to `folder`."""
    parts = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
    return next(filter(None, map(split_of_folder, parts)), None)


@lru_cache(4096)
def folder_key(folder: PurePath) -> tuple[str, ...]:
    """Drops words like `images` and `labels` from a path, so parallel folders compare equal."""

    def without_kind(part: str) -> str:
        return "_".join(word for word in part.split("_") if word.lower() not in _KIND_WORDS)

    return tuple(filter(None, map(without_kind, folder.parts)))


def folder_of(path: Path) -> Path:
    """Returns `path.parent`, but several times faster when many files share it."""
    return _folder(path.parts[:-1])


@lru_cache(4096)
def _folder(parts: tuple[str, ...]) -> Path:
    return Path(*parts)


def portable(name: str) -> PurePath:
    """Parses a path written on any operating system."""
    return PurePath(name.strip().replace("\\", "/"))


def is_image(path: PurePath) -> bool:
    stem, _, suffix = path.name.rpartition(".")
    return bool(stem) and suffix.lower() in _IMAGE_SUFFIXES


def stem_of(name: str) -> str:
    """Returns a name without its folders and its image suffix, if any: `a.b` stays `a.b`."""
    name = name.strip().replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix.lower() in _IMAGE_SUFFIXES else name


def loose_stem(name: str) -> str:
    """Returns what stays of an image's name when tools and operating systems pass it on.

    They change its case, decompose or percent-encode its letters, replace its spaces, and swap or
    double its suffix.
    """
    name = stem_of(name)
    if not _PLAIN_STEM.fullmatch(name):
        name = unicodedata.normalize("NFC", unquote(name))
        while (stem := stem_of(name)) != name:
            name = stem
    return name.casefold().replace(" ", "_")
