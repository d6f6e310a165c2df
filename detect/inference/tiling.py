"""Cuts a large image into overlapping tiles, and merges their detections.

The smallest tiles have the input's size, each further level doubles that, and the last is the
whole image. So an object of any size is uncut, and large enough to see, in some tile.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detect.inference.host_nms import survivors
from detect.inference.runtime import PixelDetections
from detect.structures import Size

OVERLAP = 0.3
"""The share of a tile's side that its neighbour also shows, at least."""
MARGIN = 0.04
"""A box that comes this close to a cut, as a share of the side, may be of a cut object."""
INSIDE = 0.7
"""A box with this share of its area in another may be of the same object."""
MIN_SIDE = (OVERLAP - 2 * MARGIN) / 2
"""Objects under this share of a level's side are left to that level by the next. It is half the
size up to which they are sure to be clear of every cut in some tile."""


class Tile(NamedTuple):
    """A window on an image."""

    corners: np.ndarray  # x1, y1, x2, y2 in pixels.
    smallest: np.ndarray  # An object under both this width and height is left to smaller tiles.

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the tile's pixels."""
        x1, y1, x2, y2 = self.corners
        return pixels[y1:y2, x1:x2]


def tiles(image: Size, smallest: Size) -> list[Tile]:
    """Lists the tiles of every level. The last is the whole image, which may be the only one."""
    whole, side = np.array(image[::-1]), np.array(smallest[::-1])
    least, result = np.zeros(2), []
    while (whole > (1 + OVERLAP) * side).any():
        shown = np.minimum(side, whole)
        for corner in itertools.product(*map(_starts, whole, shown)):
            result.append(Tile(np.append(corner, corner + shown), least))
        side, least = 2 * side, MIN_SIDE * side
    return [*result, Tile(np.append([0, 0], whole), least)]


def _starts(length: int, side: int) -> np.ndarray:
    count = math.ceil((length - side) / (side * (1 - OVERLAP))) + 1
    return np.linspace(0, length - side, count).round().astype(int)


def merge(
    tiles: Sequence[Tile], parts: Sequence[PixelDetections], nms: Mapping[str, Any]
) -> PixelDetections:
    """Merges the detections of each tile, in its own pixels, into those of the image.

    `nms` holds the model's settings. Its limits on counts hold for each tile, not for the image.
    """
    boxes, scores, labels = map(np.concatenate, zip(*parts, strict=True))
    tile_ids = np.repeat(np.arange(len(tiles)), [len(labels) for _, _, labels in parts])
    corners, smallest = (np.array(column) for column in zip(*tiles, strict=True))
    boxes = boxes + np.tile(corners[tile_ids, :2], 2)

    # Edges of the image cut nothing.
    margins = MARGIN * np.tile(corners[:, 2:] - corners[:, :2], 2) * (1, 1, -1, -1)
    clear = corners + np.where(corners == corners[-1], -margins, margins)

    def is_reliable(boxes: np.ndarray, tile_ids: np.ndarray) -> np.ndarray:
        large = (boxes[:, 2:] - boxes[:, :2] >= smallest[tile_ids]).any(axis=1)
        return large & _within(boxes, clear[tile_ids])

    kept = is_reliable(boxes, tile_ids)
    boxes, scores, labels, tile_ids = boxes[kept], scores[kept], labels[kept], tile_ids[kept]

    kept = np.ones(len(scores), bool)
    for tile_id in np.unique(tile_ids):
        in_tile = np.flatnonzero(tile_ids == tile_id)
        near = np.flatnonzero(_fraction_inside(boxes, corners[tile_id]))
        inside = _fraction_inside(boxes[in_tile, None], boxes[near]) > INSIDE
        # Tiles may disagree on an object's class, and the most confident one decides.
        same = inside & (_fraction_inside(boxes[near], boxes[in_tile, None]) > INSIDE)
        most_confident = tile_ids[near[(same * scores[near]).argmax(axis=1)]]
        overruled = (most_confident != tile_id) & is_reliable(boxes[in_tile], most_confident)
        # A tile may take a part of a large object for a whole one, even far from the cut.
        better = (labels[near] == labels[in_tile, None]) & (scores[near] >= scores[in_tile, None])
        is_part = (inside & better & ~_within(boxes[near], clear[tile_id])).any(axis=1)
        kept[in_tile] = ~overruled & ~is_part
    kept = np.flatnonzero(kept)[survivors(boxes[kept], scores[kept], labels[kept], nms)]
    return boxes[kept], scores[kept], labels[kept]


def _within(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return ((boxes - bounds) * (1, 1, -1, -1) >= 0).all(axis=-1)


def _fraction_inside(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the fraction of each box's area inside its partner. The two broadcast."""
    low, high = boxes[..., :2], boxes[..., 2:]
    shared = np.minimum(high, others[..., 2:]) - np.maximum(low, others[..., :2])
    return (shared.clip(0) / (high - low)).prod(axis=-1)
