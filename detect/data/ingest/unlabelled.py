"""Decides whether an image with no label file shows background, or has not been labelled yet."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import RawDataset, RawImage
from detect.data.names import folder_of, loose_stem

UNLABELLED_CHOICES = ("auto", "background", "skip")

_Words = tuple[str, ...]


def leave_out_unlabelled(dataset: RawDataset, choice: str, findings: Findings) -> None:
    """Removes the images with no label file that `choice` does not take for background."""
    # A file of many images lists the unlabelled ones as such, so they are never background.
    is_explicit = not dataset.one_file_per_image
    bare = [raw for raw in dataset.images if not raw.labelled and (raw.image or is_explicit)]
    if not bare or choice == "background":
        return
    totals = Counter(split for raw in dataset.images if raw.image for split in raw.splits)
    counts = Counter(split for raw in bare for split in raw.splits)
    unfinished = {split for split, count in counts.items() if count > totals[split] / 2}
    doubtful = {id(raw) for raw in _near_a_label(bare, dataset)}
    for raw in bare:
        if choice == "skip" or is_explicit or unfinished & {*raw.splits}:
            findings.add("not_labelled", raw.image or raw)
            raw.splits = ()
        elif id(raw) in doubtful:
            findings.add("unmatched_label", raw.image)
            raw.splits = ()
    dataset.images = [raw for raw in dataset.images if raw.splits]


def _near_a_label(bare: list[RawImage], dataset: RawDataset) -> Iterator[RawImage]:
    """Yields the twins of labelled images, and the images named much as an unmatched label is.

    Two names are alike if the words and numbers of one begin or end the other.
    """
    labelled = [raw for raw in dataset.images if raw.labelled]
    taken = {_without_suffix(raw.image) for raw in labelled if isinstance(raw.image, Path)}
    orphans = [raw for raw in labelled if not raw.image]
    for splits in {raw.splits for raw in bare}:
        unmatched = [str(raw.id) for raw in orphans if {*raw.splits} & {*splits}]
        names = {_words(name) for name in unmatched + dataset.unused_labels}
        ends = {end for name in names for end in _ends(name)}
        for raw in bare:
            if raw.splits == splits and isinstance(raw.image, Path):
                name = _words(raw.image.name) if names else ()
                if _without_suffix(raw.image) in taken or name in ends or names & _ends(name):
                    yield raw


def _without_suffix(path: Path) -> tuple[Path, str]:
    return folder_of(path), path.stem


def _words(name: str) -> _Words:
    """Splits a name into its numbers and ASCII words, which are what survives a wrong encoding."""
    return tuple(word.lstrip("0") for word in re.findall(r"[a-z]+|[0-9]+", loose_stem(name)))


def _ends(words: _Words) -> set[_Words]:
    return {words} | {end for n in range(1, len(words)) for end in (words[:n], words[n:])}
