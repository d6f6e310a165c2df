"""What the names of files and folders say about their place in a data set."""

import re
from functools import lru_cache
from pathlib import PurePath

UNSPLIT = "all"

_IMAGE_SUFFIXES = {
    *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "bmp", "webp", "tif", "tiff", "gif"),
    *("ppm", "pgm", "jp2", "avif", "heic", "heif"),
}
_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
IMAGE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "pictures", "photos"}
LABEL_WORDS = {"labels", "label", "annotations", "annotation", "anns", "xml", "xmls", "txt"}
_FILLERS = IMAGE_WORDS | LABEL_WORDS | {"set", "data", "obj"}


def role(split: str) -> str | None:
    """Whether a split is train, val, test or trainval, under any usual spelling."""
    return _ROLES.get(split.lower())


def usual_order(split: str) -> int:
    return ["train", "val", "trainval", "test", None].index(role(split))


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def split_of_folder(name: str) -> str | None:
    """The split that a folder is named for: `val2017` and `train_images`, not `test_tubes`."""
    telling = [word for word in words(name) if word not in _FILLERS]
    return telling[0] if len(telling) == 1 and role(telling[0]) else None


def split_of_file(name: str) -> str | None:
    """The split that a list or a table is named for, as `instances_val2017.json` is."""
    found = [word for word in words(name) if role(word)]
    return "trainval" if [*map(role, found)] == ["train", "val"] else next(reversed(found), None)


@lru_cache(4096)
def split_of_path(folder: PurePath, root: PurePath) -> str | None:
    """The split of the outermost folder below `root`, down to `folder`, that is named for one."""
    parts = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
    return next(filter(None, map(split_of_folder, parts)), None)


@lru_cache(4096)
def place(folder: PurePath) -> tuple[str, ...]:
    """A folder's path without names like `images` and `labels`, so that twins compare equal."""
    return tuple(part for part in folder.parts if part.lower() not in IMAGE_WORDS | LABEL_WORDS)


def portable(name: str) -> PurePath:
    """A path written on any system."""
    return PurePath(name.strip().replace("\\", "/"))


def is_image(path: PurePath) -> bool:
    return path.suffix[1:].lower() in _IMAGE_SUFFIXES


def stem_of(name: str) -> str:
    """An image's name without its folders and its suffix, if it has those: `a.b` stays whole."""
    name = name.strip().replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix.lower() in _IMAGE_SUFFIXES else name
