"""Finds images that occur in two sets of samples."""

import hashlib
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from detect.data.names import portable
from detect.data.samples import Samples


def original_names(samples: Samples) -> list[str | None]:
    """Returns the source image's name for each Roboflow copy (`NAME.rf.HASH`), else None."""
    names = (str(x).partition(".rf.") for x in samples.pictures or samples.ids)
    return [portable(name).name if marker else None for name, marker, _ in names]


def shared_images(first: Samples, second: Samples) -> np.ndarray:
    """Returns the rows of `second` that are also in `first`: equal files, or Roboflow copies."""
    known = {*original_names(first)} - {None}
    shared = np.array([name in known for name in original_names(second)], bool)
    by_key = defaultdict(list)
    for _, path, key in _files(first):
        by_key[key].append(path)

    @cache
    def hashes(key: tuple[int, ...]) -> set[bytes]:
        return {*map(_hash, by_key[key])}

    for row, path, key in _files(second):
        shared[row] = shared[row] or (key in by_key and _hash(path) in hashes(key))
    return np.flatnonzero(shared)


def _files(samples: Samples) -> list[tuple[int, Path, tuple[int, ...]]]:
    """Returns each file's row, path, and a key that needs no reading: its length and image size."""
    return [
        (row, image, (image.stat().st_size, *samples.sizes[row].tolist()))
        for row, image in enumerate(samples.pictures or ())
        if isinstance(image, Path)
    ]


def _hash(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
