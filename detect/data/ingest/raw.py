"""Annotations as a reader parsed them, before any check or repair."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from detect.data.classes import join_classes
from detect.data.images import Header
from detect.data.ingest.conventions import Convention
from detect.data.names import stem_of
from detect.data.samples import EncodedImage, Id
from detect.errors import UserError

Box = tuple[float, float, float, float]

ONE_FILE_PER_IMAGE = ("voc", "labelme", "yolo", "kitti", "dota")
ANY_FILE = ""  # In `category_ids`, the origin that stands for every file.


class Units(enum.IntEnum):
    PIXELS = 0  # continuous, from 0
    VOC = 1  # integer pixels counted from 1, both ends included
    FRACTIONS = 2  # of the image's width and height


class Object(NamedTuple):
    name: str
    box: Box  # x1, y1, x2, y2 as written
    line: int | None = None
    difficult: bool = False
    crowd: bool = False
    area: float = 0.0  # of its mask; 0 if not stated
    maybe_keypoints: bool = False  # Its polygon reads as well as a box followed by keypoints.


@dataclass(slots=True)
class RawImage:
    """The record of one image. A reader fills in what its file says, and later steps the rest."""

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

    @property
    def path(self) -> Path:
        """The file that describes it."""
        return self.origin if isinstance(self.origin, Path) else Path(self.origin)

    def __str__(self) -> str:
        """Names the annotation file, and also the image if the file describes several."""
        same_stem = not self.name or stem_of(self.name) == self.path.stem
        return str(self.origin) if same_stem else f"{self.origin} ({self.name})"

    @staticmethod
    def background(image: Path, splits: tuple[str, ...] = ()) -> "RawImage":
        """Returns the record of an image that has no label file."""
        return RawImage(image.stem, image, labelled=False, splits=splits, image=image)


@dataclass
class RawDataset:
    """The image records of one annotation file, or of a whole source."""

    format: str
    images: list[RawImage]
    classes: Sequence[str] | None = None  # None if the format does not list them
    metric: str = "voc"
    category_ids: dict[Path | str, dict[str, Id]] = field(default_factory=dict)  # by origin
    convention: Convention = Convention.CORNERS  # how the format writes a box
    unused_labels: list[str] = field(default_factory=list)  # stems of label files not read
    states_sizes: bool = True  # False if the format has no place for an image's size
    is_catalogue: bool = False  # Users fetch only some of the images that it describes.
    # By split, all of its images, where `images` holds only a sample of them.
    deferred: dict[str, Sequence[EncodedImage]] = field(default_factory=dict)

    @property
    def one_file_per_image(self) -> bool:
        return self.format in ONE_FILE_PER_IMAGE

    @staticmethod
    def join(parts: Sequence["RawDataset"]) -> "RawDataset":
        """Merges the files of one format. Classes keep the order of the file with most images."""
        lists = [part.classes for part in sorted(parts, key=lambda part: -len(part.images))]
        return replace(
            parts[0],
            images=[raw for part in parts for raw in part.images],
            classes=join_classes(filter(None, lists)) if all(lists) else None,
            category_ids={k: v for part in parts for k, v in part.category_ids.items()},
        )


class NotAnnotations(UserError):
    """A well-formed file that holds something other than annotations."""


class UnsupportedFormat(NotAnnotations):
    """Annotations in a format that is recognised, but not read."""


def stated_size(height: Any, width: Any) -> tuple[int, int] | None:
    """Returns the size as integers, or None if either side is missing or not positive."""
    try:
        size = round(float(height)), round(float(width))
    except TypeError, ValueError, OverflowError:
        return None
    return size if 0 < min(size) <= max(size) < 2**31 else None
