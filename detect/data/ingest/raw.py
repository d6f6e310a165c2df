"""Annotations as a reader found them, before any check or repair."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from detect.data.classes import join_classes
from detect.data.images import Header
from detect.data.names import stem_of
from detect.data.samples import EncodedImage, Id
from detect.errors import UserError

Box = tuple[float, float, float, float]


class Units(enum.IntEnum):
    PIXELS = 0  # continuous, from 0
    VOC = 1  # whole pixels counted from 1, both ends included
    FRACTIONS = 2  # of the image's width and height


class Object(NamedTuple):
    name: str
    box: Box  # x1, y1, x2, y2 as written
    line: int | None = None
    difficult: bool = False
    crowd: bool = False
    area: float = 0.0  # of its mask; 0 if not stated


@dataclass(slots=True)
class RawImage:
    """One image. A reader fills in what its file says, and later steps add the rest."""

    id: Id
    origin: Path | str  # the file that describes it
    name: str = ""  # of the image, according to that file
    size: tuple[int, int] | None = None  # stated height and width
    objects: list[Object] = field(default_factory=list)
    units: Units = Units.PIXELS
    label: str | None = None  # for an image with a class and no boxes
    labelled: bool = True  # False if no label file was found
    splits: tuple[str, ...] = ()
    image: EncodedImage | None = None
    header: Header | None = None

    def __str__(self) -> str:
        """The file, and the image within it if the file describes several."""
        own_file = not self.name or stem_of(self.name) == Path(self.origin).stem
        return str(self.origin) if own_file else f"{self.origin} ({self.name})"

    @staticmethod
    def background(image: Path, splits: tuple[str, ...] = ()) -> "RawImage":
        """The entry of an image that has no label file."""
        return RawImage(image.stem, image, labelled=False, splits=splits, image=image)


@dataclass
class RawDataset:
    """The entries of one file, or of one whole source."""

    format: str
    entries: list[RawImage]
    classes: Sequence[str] | None = None  # None if the format does not list them
    metric: str = "voc"
    category_ids: dict[Path | str, dict[str, Id]] = field(default_factory=dict)  # by origin

    @staticmethod
    def join(drafts: Sequence["RawDataset"]) -> "RawDataset":
        """Files of one format as one draft. Classes keep the order of the one with most entries."""
        lists = [draft.classes for draft in sorted(drafts, key=lambda draft: -len(draft.entries))]
        return replace(
            drafts[0],
            entries=[entry for draft in drafts for entry in draft.entries],
            classes=join_classes(filter(None, lists)) if all(lists) else None,
            category_ids={k: v for draft in drafts for k, v in draft.category_ids.items()},
        )


class NotAnnotations(UserError):
    """A sound file that holds something else."""


def stated_size(height: Any, width: Any) -> tuple[int, int] | None:
    """The size as whole numbers, or None if either side is missing or not positive."""
    try:
        size = round(float(height)), round(float(width))
    except (TypeError, ValueError, OverflowError):
        return None
    return size if 0 < min(size) <= max(size) < 2**31 else None


def flag(value: Any) -> bool:
    """A yes or no, however a tool writes it."""
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")


def enclosing_box(xs: Sequence[float], ys: Sequence[float]) -> Box:
    return min(xs), min(ys), max(xs), max(ys)
