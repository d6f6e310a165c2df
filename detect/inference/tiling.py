"""A large image as overlapping tiles, and their detections as one list.

The smallest tiles have the input's size, each further level doubles that, and the last is the
whole image. So an object of any size lies whole, and large enough to see, in some tile.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from detect import ops
from detect.inference.pipeline import PixelDetections
from detect.structures import Size

OVERLAP = 0.3
"""The share of a tile's side that its neighbour also shows, at least."""
MARGIN = 0.04
"""A box that comes this close to a cut, as a share of the side, may be of a cut object."""
INSIDE = 0.7
"""A box with this share of its area in another may be of the same object."""
SMALLEST = (OVERLAP - 2 * MARGIN) / 2
"""Objects under this share of a level's side are left to that level by the next. It is half the
size up to which they are sure to lie clear of every cut in some tile."""

_nms = jax.jit(ops.nms, static_argnames="across_classes")


class Tile(NamedTuple):
    """A window on an image."""

    corners: np.ndarray  # x1, y1, x2, y2 in pixels.
    smallest: np.ndarray  # An object under both this width and height is left to smaller tiles.

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        """What it shows."""
        x1, y1, x2, y2 = self.corners
        return pixels[y1:y2, x1:x2]


def tiles(image: Size, smallest: Size) -> list[Tile]:
    """The tiles of every level. The last is the whole image, and for a small one the only one."""
    whole, side, least, found = np.array(image[::-1]), np.array(smallest[::-1]), np.zeros(2), []
    while (whole > (1 + OVERLAP) * side).any():
        shown = np.minimum(side, whole)
        for corner in itertools.product(*map(_starts, whole, shown)):
            found.append(Tile(np.append(corner, corner + shown), least))
        side, least = 2 * side, SMALLEST * side
    return [*found, Tile(np.append([0, 0], whole), least)]


def _starts(length: int, side: int) -> np.ndarray:
    count = math.ceil((length - side) / (side * (1 - OVERLAP))) + 1
    return np.linspace(0, length - side, count).round().astype(int)


def merge(
    tiles: Sequence[Tile], parts: Sequence[PixelDetections], nms: Mapping[str, Any]
) -> PixelDetections:
    """What was found in the image, best first, from what was found in each tile's own pixels.

    `nms` holds the model's settings. Its limits on counts hold for each tile, not for the image.
    """
    boxes, scores, labels = map(np.concatenate, zip(*parts, strict=True))
    homes = np.repeat(np.arange(len(tiles)), [len(labels) for _, _, labels in parts])
    corners, smallest = (np.array(column) for column in zip(*tiles, strict=True))
    boxes = boxes + np.tile(corners[homes, :2], 2)

    # Edges of the image cut nothing.
    margins = MARGIN * np.tile(corners[:, 2:] - corners[:, :2], 2) * (1, 1, -1, -1)
    clear = corners + np.where(corners == corners[-1], -margins, margins)

    def suit(boxes: np.ndarray, homes: np.ndarray) -> np.ndarray:
        large = (boxes[:, 2:] - boxes[:, :2] >= smallest[homes]).any(axis=1)
        return large & _within(boxes, clear[homes])

    kept = suit(boxes, homes)
    boxes, scores, labels, homes = boxes[kept], scores[kept], labels[kept], homes[kept]

    kept = np.ones(len(scores), bool)
    for home in np.unique(homes):
        own, near = np.flatnonzero(homes == home), np.flatnonzero(_share(boxes, corners[home]))
        inside = _share(boxes[own, None], boxes[near]) > INSIDE
        # Tiles may disagree on an object's class, and the one that is surest speaks for it.
        same = inside & (_share(boxes[near], boxes[own, None]) > INSIDE)
        surest = homes[near[(same * scores[near]).argmax(axis=1)]]
        overruled = (surest != home) & suit(boxes[own], surest)
        # A tile may take a part of a large object for a whole one, even far from the cut.
        better = (labels[near] == labels[own, None]) & (scores[near] >= scores[own, None])
        is_part = (inside & better & ~_within(boxes[near], clear[home])).any(axis=1)
        kept[own] = ~overruled & ~is_part
    return _suppress(boxes[kept], scores[kept], labels[kept], nms)


def _within(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return ((boxes - bounds) * (1, 1, -1, -1) >= 0).all(axis=-1)


def _share(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of each box's area that lies in its partner. The two broadcast."""
    low, high = boxes[..., :2], boxes[..., 2:]
    shared = np.minimum(high, others[..., 2:]) - np.maximum(low, others[..., :2])
    return (shared.clip(0) / (high - low)).prod(axis=-1)


def _suppress(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, nms: Mapping[str, Any]
) -> PixelDetections:
    # Padding to a power of four keeps compilations few. A score of 0 is no candidate.
    spare = 4 ** math.ceil(math.log(max(len(scores), 1000), 4)) - len(scores)
    padded = np.pad(boxes, [(0, spare), (0, 0)]), *(np.pad(x, (0, spare)) for x in (scores, labels))
    settings = {key: nms[key] for key in nms.keys() & {"iou_threshold", "across_classes"}}
    boxes, scores, labels = jax.device_get(_nms(*padded, **settings))
    return boxes[labels >= 0].astype(float), scores[labels >= 0], labels[labels >= 0]
