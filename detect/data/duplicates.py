"""Recognising one image in two places."""

import hashlib
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from detect.data.names import portable
from detect.data.samples import Samples


def originals(samples: Samples) -> list[str | None]:
    """For each of Roboflow's copies (`NAME.rf.HASH`), the name of the image it was made from."""
    names = (str(x).partition(".rf.") for x in samples.pictures or samples.ids)
    return [portable(name).name if marker else None for name, marker, _ in names]


def shared_images(first: Samples, second: Samples) -> np.ndarray:
    """The rows of `second` that are in `first` too: files of equal bytes, or Roboflow's copies."""
    known = {*originals(first)} - {None}
    shared = np.array([name in known for name in originals(second)], bool)
    alike = defaultdict(list)
    for _, path, outline in _files(first):
        alike[outline].append(path)

    @cache
    def contents(outline: tuple[int, ...]) -> set[bytes]:
        return {*map(_content, alike[outline])}

    for row, path, outline in _files(second):
        shared[row] = shared[row] or (outline in alike and _content(path) in contents(outline))
    return np.flatnonzero(shared)


def _files(samples: Samples) -> list[tuple[int, Path, tuple[int, ...]]]:
    """Each file's row, its path, and what its copies share without being read: length and size."""
    return [
        (row, image, (image.stat().st_size, *samples.sizes[row].tolist()))
        for row, image in enumerate(samples.pictures or ())
        if isinstance(image, Path)
    ]


def _content(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
