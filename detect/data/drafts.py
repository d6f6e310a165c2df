"""Tells which images still have the very labels that a model drafted.

`detect predict --out` records its drafts in a hidden file. They are compared by their boxes, so a
draft is still known after a round trip through a labelling tool, or in another format.
"""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from detect.data.samples import Samples
from detect.data.writers import Labelled

DRAFTS_FILE = ".detect-drafts"
FOLDERS_ABOVE = 2
"""The file is looked for this far above an image's folder, as from images/train."""
TOLERANCE = 1.5
"""In pixels. Formats and tools round a box that nobody has touched."""

Draft = tuple[np.ndarray, np.ndarray]
"""An image's class names and boxes."""


def record_draft(folder: Path, item: Labelled, classes: Sequence[str]) -> None:
    """Adds an image's draft to a folder's record."""
    names = [classes[label] for label in item.labels]
    line = json.dumps([item.image.name, names, item.boxes.round(2).tolist()])
    with (folder / DRAFTS_FILE).open("ab") as file:
        file.write(line.encode() + b"\n")


def uncorrected(samples: Samples, source: Path) -> frozenset[str]:
    """Returns the names of the images whose labels are those of a draft."""
    folders = {source, *map(Path, {os.path.dirname(name) for name in samples.names})}  # noqa: PTH120
    drafts = _read({x for folder in folders for x in (folder, *folder.parents[:FOLDERS_ABOVE])})
    if not drafts:
        return frozenset()
    classes = np.array(samples.classes)

    def is_unchanged(row: int, draft: Draft) -> bool:
        own = slice(*samples.offsets[row : row + 2])
        names, boxes = (column[np.isin(draft[0], classes)] for column in draft)
        same = np.abs(samples.boxes[own, None] - boxes).max(axis=2) <= TOLERANCE
        same &= classes[samples.labels[own], None] == names
        return bool(same.any(axis=0).all() and same.any(axis=1).all())

    return frozenset(
        name
        for row, name in enumerate(samples.names)
        if any(is_unchanged(row, draft) for draft in drafts[Path(name).name])
    )


def _read(folders: Iterable[Path]) -> dict[str, list[Draft]]:
    drafts = defaultdict(list)
    for path in filter(os.path.isfile, (folder / DRAFTS_FILE for folder in folders)):
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # A kill can cut a line short.
                image, names, boxes = json.loads(line)
                boxes = np.array(boxes, float).reshape(len(names), 4)
                drafts[image].append((np.array(names, str), boxes))
    return drafts
