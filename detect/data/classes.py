"""Matching class names between lists."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from detect.errors import UserError

COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
"""The category ids of COCO's 80 classes, in order."""


@lru_cache(2**16)
def class_name(text: str) -> str:
    """Normalises a class name: Unicode NFC, plain spaces, and none at either end."""
    return re.sub(r"[\s\0]", " ", unicodedata.normalize("NFC", text)).strip()


def class_list(classes: str | Iterable[str] | None) -> list[str] | None:
    """Returns the distinct names that a user has given, as a list or as a line of CSV."""
    if classes is None:
        return None
    if isinstance(classes, str):
        [classes] = csv.reader([class_name(classes)], skipinitialspace=True)
    if not (names := list(dict.fromkeys(filter(None, map(class_name, classes))))):
        raise UserError('The list of classes is empty. Name some: --classes="dog,red bicycle".')
    return names


def match_classes(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Returns the index of each name in `classes`, or -1.

    A name that is not listed still matches if exactly one class equals it apart from case.
    """
    exact = {name: index for index, name in enumerate(classes)}
    groups = group_by_case(classes)
    caseless = {folded: exact[group[0]] for folded, group in groups.items() if len(group) == 1}
    indices = [exact.get(name, caseless.get(name.casefold(), -1)) for name in names]
    return np.array(indices, np.int32)


def join_classes(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Merges class lists in order, skipping names that match one in an earlier list."""
    joined: list[str] = []
    for names in lists:
        unmatched = match_classes(names, joined) < 0
        joined += dict.fromkeys(name for name, new in zip(names, unmatched, strict=True) if new)
    return tuple(joined)


def group_by_case(names: Iterable[str]) -> dict[str, list[str]]:
    """Groups the names that differ only in case."""
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[name.casefold()].append(name)
    return groups
