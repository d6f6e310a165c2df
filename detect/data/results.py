"""Detections on a split, and how the ids in a result file lead to its images and classes."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from detect.data.names import loose_stem, stem_of
from detect.data.samples import Id, Samples, id_key

UNKNOWN, AMBIGUOUS, LEFT_OUT = -1, -2, -3
"""In place of an index: an id that fits nothing, or several images, or a class not asked for."""

_MAX_FOLDERS = 3  # How many of a path's last folders may tell images of one name apart.


class Results(NamedTuple):
    """The detections on a whole split, one row each, in any order. Equal scores keep that order."""

    rows: np.ndarray  # (k,) int, the image's index in the ground truth
    boxes: np.ndarray  # (k, 4) x1, y1, x2, y2 in continuous pixels of the upright image
    scores: np.ndarray  # (k,)
    labels: np.ndarray  # (k,) int, indices into the ground truth's classes

    @classmethod
    def of(cls, per_image: Iterable[Sequence[np.ndarray]]) -> "Results":
        """Joins the boxes, scores and labels of each image in turn."""
        tables = ((np.full(len(x[0]), row), *x) for row, x in enumerate(per_image))
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def take(self, index: np.ndarray) -> "Results":
        """Returns the detections at `index`, an array of indices or a mask."""
        return Results(*(column[index] for column in self))


class ImageIndex:
    """Finds the rows of a split's images, by id or by name."""

    def __init__(self, truth: Samples):
        self.ids = [id_key(id_) for id_ in truth.ids]
        self.names = truth.names
        self._ids = _index(enumerate(self.ids))

    def by_id(self, ids: Sequence[str]) -> np.ndarray:
        """Returns the row that has each id."""
        return np.array([self._ids.get(id_, UNKNOWN) for id_ in ids], int)

    def by_name(self, names: Sequence[str]) -> np.ndarray:
        """Returns the row that best fits each path, file name or stem."""

        @functools.cache
        def find(name: str) -> int:
            known = (self._spellings[key] for key in _spellings(name) if key in self._spellings)
            return next(known, UNKNOWN)

        return np.array([find(name) for name in names], int)

    @functools.cached_property
    def _spellings(self) -> dict[str, int]:
        names = enumerate(self.names or self.ids)
        return _index((row, key) for row, name in names for key in _spellings(name))


def category_ids(truth: Samples) -> list[Id]:
    """Returns each class's original id, or else a new one above the highest, starting from 1."""
    known = truth.category_ids
    last = max((int(id_) for id_ in known.values() if str(id_).isdecimal()), default=0)
    new = [name for name in truth.classes if name not in known]
    ids = {**known, **{name: last + n for n, name in enumerate(new, 1)}}
    return [ids[name] for name in truth.classes]


def labels_by_id(truth: Samples) -> dict[str, int]:
    """Returns the label of each category id of the data, in the order of the ids."""
    labels = dict.fromkeys(map(id_key, truth.category_ids.values()), LEFT_OUT)
    labels |= {id_key(id_): label for label, id_ in enumerate(category_ids(truth))}
    return {key: labels[key] for key in sorted(labels, key=lambda key: (len(key), key))}


def _index(pairs: Iterable[tuple[int, str]]) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, key in pairs:
        if rows.setdefault(key, row) != row:
            rows[key] = AMBIGUOUS
    return rows


def _spellings(path: str) -> list[str]:
    """Returns the keys under which an image is known, from the most exact to the least."""
    with suppress(UnicodeError):  # Under an ASCII locale, a file's name keeps its bytes undecoded.
        path = path.encode(errors="surrogateescape").decode()
    *folders, name = path.replace("\\", "/").split("/")[-1 - _MAX_FOLDERS :]
    loose = loose_stem(name)
    loose = loose.lstrip("0") if loose.isdecimal() else loose  # Tools store such stems as numbers.
    forms = f"name:{name}", f"stem:{stem_of(name)}", f"loose:{loose}"
    starts = range(len(folders) + 1)
    return ["/".join([*folders[start:], form]) for start in starts for form in forms]
