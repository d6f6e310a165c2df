"""Matching class names between lists."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np


@lru_cache(2**16)
def class_name(text: str) -> str:
    """A name without outer spaces, and in one of the spellings that look the same in print."""
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", text)).strip()


def match_classes(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """The index of each name in `classes`, or -1.

    A name that is not listed still matches if exactly one class equals it apart from case.
    """
    exact = {name: index for index, name in enumerate(classes)}
    loose = {
        folded: exact[spellings[0]]
        for folded, spellings in by_case(classes).items()
        if len(spellings) == 1
    }
    return np.array([exact.get(name, loose.get(name.casefold(), -1)) for name in names], np.int32)


def join_classes(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """The first list, followed by each name of the others that matches nothing before it."""
    joined: list[str] = []
    for names in lists:
        unmatched = match_classes(names, joined) < 0
        joined += dict.fromkeys(name for name, new in zip(names, unmatched, strict=True) if new)
    return tuple(joined)


def by_case(names: Iterable[str]) -> dict[str, list[str]]:
    """Groups the names that differ only in case."""
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[name.casefold()].append(name)
    return groups
