"""The table that every reader fills: images, and their boxes in flat columns."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from detect.data.classes import join_classes, match_classes
from detect.data.ingest.findings import Findings
from detect.data.streaming import RemoteImage, is_deferred
from detect.errors import UserError, suggest

Id = str | int

IMAGE_COLUMNS = ("sizes", "image_labels")
BOX_COLUMNS = ("boxes", "labels", "difficult", "crowd", "areas")


class EncodedImage(Protocol):
    """An encoded image, such as a `Path`. Its `str()` identifies it in messages."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """One split: n images and m boxes. Image i owns boxes `offsets[i]:offsets[i + 1]`."""

    classes: tuple[str, ...]
    ids: Sequence[Id]  # as the annotations give them
    pictures: Sequence[EncodedImage] | None  # None when pixels were not asked for
    sizes: np.ndarray  # (n, 2) height and width of the upright image
    offsets: np.ndarray  # (n + 1,)
    boxes: np.ndarray  # (m, 4) float64 x1, y1, x2, y2 in continuous pixels
    labels: np.ndarray  # (m,) int32
    difficult: np.ndarray  # (m,) bool
    crowd: np.ndarray  # (m,) bool
    areas: np.ndarray  # (m,) the mask's where the annotations state it, else the box's
    image_labels: np.ndarray  # (n,) int32, -1 unless the image has only a label
    category_ids: Mapping[str, Id] = field(default_factory=dict)  # by class, for COCO results
    names: Sequence[str] = ()  # each image's path or stated name, kept even without pixels
    drafts: frozenset[str] = frozenset()  # names whose labels are a model's, uncorrected

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Samples({len(self)} images, {len(self.boxes)} boxes, classes={self.classes})"

    @property
    def rows(self) -> np.ndarray:
        """(m,) the image that each box belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def used_labels(self) -> list[int]:
        """The labels that some box or image has, in order."""
        return np.union1d(self.labels, self.image_labels[self.image_labels >= 0]).tolist()

    @property
    def num_drafts(self) -> int:
        """How many of the images are model-labelled."""
        return sum(name in self.drafts for name in self.names) if self.drafts else 0

    def take(self, rows: ArrayLike) -> "Samples":
        """Returns the images at `rows` (indices, or a mask), in that order."""
        rows = np.arange(len(self))[np.asarray(rows) if np.size(rows) else []]
        counts = np.diff(self.offsets)[rows]
        offsets = to_offsets(counts)
        boxes = np.repeat(self.offsets[rows] - offsets[:-1], counts) + np.arange(offsets[-1])
        return replace(
            self,
            ids=[self.ids[row] for row in rows],
            pictures=None if self.pictures is None else [self.pictures[row] for row in rows],
            names=[self.names[row] for row in rows] if self.names else (),
            offsets=offsets,
            **{column: getattr(self, column)[rows] for column in IMAGE_COLUMNS},
            **{column: getattr(self, column)[boxes] for column in BOX_COLUMNS},
        )

    def standing_in_for(self, deferred: Sequence[EncodedImage]) -> "Samples":
        """Returns those images, whose annotations are unread, with ours repeated as theirs."""
        repeated = self.take(np.arange(len(deferred)) % len(self))
        return replace(repeated, ids=range(len(deferred)), pictures=deferred, names=())

    def require_annotations(self) -> None:
        """Refuses samples whose annotations are stand-ins."""
        if any(map(is_deferred, self.pictures or ())):
            raise UserError(
                "The annotations of this training split are read only as it is trained on. Name "
                "the set with --data, or train with --config.data.check_images=True."
            )

    def keep_boxes(self, mask: np.ndarray) -> "Samples":
        """Returns the same images, with only the boxes where `mask` is true."""
        columns = {column: getattr(self, column)[mask] for column in BOX_COLUMNS}
        return replace(self, offsets=to_offsets(mask)[self.offsets], **columns)

    def with_classes(self, classes: Sequence[str]) -> "Samples":
        """Relabels the samples to index `classes`, which must hold every class in use."""
        lookup = match_classes(self.classes, classes)
        if missing := [self.classes[label] for label in self.used_labels if lookup[label] < 0]:
            raise UserError(
                f"The data has labels of {', '.join(map(repr, missing))}, which the class list "
                f"lacks. {suggest(missing[0], classes)}"
            )
        renamed = {old: classes[i] for old, i in zip(self.classes, lookup, strict=True) if i >= 0}
        return replace(
            self,
            classes=tuple(classes),
            labels=lookup[self.labels],
            image_labels=np.append(lookup, np.int32(-1))[self.image_labels],
            category_ids={renamed.get(name, name): id_ for name, id_ in self.category_ids.items()},
        )

    def digest(self) -> str:
        """Returns a short hash of the annotations and file lengths, which ignores the paths."""
        files = (x for x in self.pictures or () if isinstance(x, Path | RemoteImage))
        lengths = [x.stat().st_size if isinstance(x, Path) else x.remote.size for x in files]
        digest = hashlib.sha256(json.dumps([self.classes, [*map(str, self.ids)], lengths]).encode())
        for column in ("offsets", *IMAGE_COLUMNS, *BOX_COLUMNS):
            digest.update(getattr(self, column).astype("<f8").tobytes())
        return digest.hexdigest()[:16]

    @staticmethod
    def concatenate(parts: Sequence["Samples"]) -> "Samples":
        """Concatenates the parts, merging their classes by name."""
        classes = join_classes(part.classes for part in parts)
        parts = [part.with_classes(classes) for part in parts]
        images = [image for part in parts for image in part.pictures or ()]
        names = [name for part in parts for name in part.names or map(str, part.ids)]
        return Samples(
            classes=classes,
            ids=[id_ for part in parts for id_ in part.ids],
            pictures=None if any(part.pictures is None for part in parts) else images,
            names=names if any(part.names for part in parts) else (),
            drafts=frozenset().union(*(part.drafts for part in parts)),
            offsets=to_offsets(np.concatenate([np.diff(part.offsets) for part in parts])),
            category_ids={k: v for part in reversed(parts) for k, v in part.category_ids.items()},
            **{
                column: np.concatenate([getattr(part, column) for part in parts])
                for column in (*IMAGE_COLUMNS, *BOX_COLUMNS)
            },
        )

    @staticmethod
    def from_lists(
        classes: Sequence[str],
        ids: Sequence[Id],
        pictures: Sequence[EncodedImage] | None,
        sizes: ArrayLike,
        boxes_per_image: Sequence[Any],
        labels_per_image: Sequence[Any],
        image_labels: ArrayLike | None = None,
    ) -> "Samples":
        """Builds samples in memory from each image's (k, 4) boxes and k labels."""
        counts = [len(labels) for labels in labels_per_image]
        if len(counts) != len(ids) or counts != [len(boxes) for boxes in boxes_per_image]:
            raise UserError("Each image needs a list of boxes and a list of as many labels.")
        boxes = np.array([box for boxes in boxes_per_image for box in boxes], np.float64)
        boxes = boxes.reshape(-1, 4)
        return Samples(
            classes=tuple(classes),
            ids=list(ids),
            pictures=pictures,
            sizes=np.array(sizes, np.int64).reshape(-1, 2),
            offsets=to_offsets(counts),
            boxes=boxes,
            labels=np.array([x for labels in labels_per_image for x in labels], np.int32),
            difficult=np.zeros(len(boxes), bool),
            crowd=np.zeros(len(boxes), bool),
            areas=box_areas(boxes),
            image_labels=np.full(len(ids), -1 if image_labels is None else image_labels, np.int32),
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """The splits of one source, which share one class list. Unsplit data is the split `all`."""

    classes: tuple[str, ...]
    splits: dict[str, Samples]
    default_metric: str = "voc"
    source: str = "the data"
    format: str | None = None
    findings: Findings = field(default_factory=Findings)


def id_key(id_: Any) -> str:
    """Returns the same string for the ids 7, 7.0 and "7"."""
    return str(int(id_) if isinstance(id_, float) and id_.is_integer() else id_)


def to_offsets(counts: ArrayLike) -> np.ndarray:
    """Returns the cumulative sum of `counts` with a leading 0."""
    return np.append(0, np.cumsum(counts, dtype=np.int64))


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
