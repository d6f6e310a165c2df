"""Turns samples into training batches: images decoded onto uint8 canvases, and padded targets."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from detect.common.concurrency import CORES, prefetch_map
from detect.data.images import decode
from detect.data.order import Order, shuffled
from detect.data.resize import resize
from detect.data.samples import Samples
from detect.structures import Example, Targets

MAX_BOXES = 2000
"""Matching costs boxes times anchors, and in places the square of the boxes."""

Cache = Callable[[np.ndarray], Callable[[np.ndarray], Any]]
"""Stores all the canvases, and returns a function that fetches rows of them."""


def box_capacity(samples: Samples) -> int:
    """Returns the box count to pad to: the maximum, unless an outlier would slow every batch."""
    counts = np.diff(samples.offsets)
    return int(np.clip(counts.max(), 1, np.clip(2 * np.quantile(counts, 0.99), 64, MAX_BOXES)))


def padded_targets(
    samples: Samples, rows: np.ndarray, capacity: int, seeds: Sequence[Any] | None = None
) -> Targets:
    """Returns the padded targets of `rows`, with the same leading axes.

    An image with more than `capacity` boxes keeps a random subset, drawn with its seed in `seeds`.
    Without `seeds` it keeps its first boxes.
    """
    flat = rows.ravel()
    counts = samples.offsets[flat + 1] - samples.offsets[flat]
    indices = np.tile(np.arange(capacity), (len(flat), 1))
    mask = indices < counts[:, None]
    if seeds is not None:
        for crowded in np.flatnonzero(counts > capacity).tolist():
            shuffled = np.random.default_rng(seeds[crowded]).permutation(counts[crowded])
            indices[crowded] = np.sort(shuffled[:capacity])
    chosen = (samples.offsets[flat, None] + indices)[mask]
    boxes, labels = np.zeros((*mask.shape, 4), np.float32), np.zeros(mask.shape, np.int32)
    boxes[mask] = samples.boxes[chosen]
    boxes /= samples.sizes[flat][:, None, [1, 0, 1, 0]]
    labels[mask] = samples.labels[chosen]
    columns: list[Any] = [boxes, labels, mask, samples.image_labels[flat]]
    return Targets(*(column.reshape(rows.shape + column.shape[1:]) for column in columns))


def batches(
    samples: Samples, batch_size: int, *, longest: int, seed: int = 0, start: int = 0
) -> Iterator[Example]:
    """Yields shuffled batches for ever, from the step `start` on, and decodes them ahead.

    Images are shrunk to a long side of `longest`.
    """
    order, capacity = shuffled(len(samples), batch_size, seed), box_capacity(samples)
    samples = samples.keep_boxes(~samples.crowd)
    loader = Loader(samples, order, longest=longest, capacity=capacity, seed=seed)
    steps, positions = itertools.count(start), np.arange(batch_size)
    return prefetch_map(lambda step: loader(step, positions), steps, workers=2, depth=4)


class Loader:
    """Maps (step, positions) to `Example`s, which are the same whether or not images are cached.

    Attributes:
        cache: If set, the first call decodes every image and passes them to this function to cache.
            Otherwise each batch is decoded on demand.
    """

    def __init__(
        self, samples: Samples, order: Order, *, longest: int, capacity: int, seed: int
    ) -> None:
        """Shrinks images to a long side of `longest`, and never enlarges them."""
        assert samples.pictures is not None
        self.cache: Cache | None = None
        self._samples, self._images, self._order = samples, samples.pictures, order
        self._longest, self._capacity, self._seed = longest, capacity, seed
        shrink = np.minimum(longest / samples.sizes.max(axis=1, keepdims=True), 1)
        self._extents = np.rint(samples.sizes * shrink).clip(1).astype(np.int32)
        # Matrix units are fastest on multiples of eight.
        self._canvas = (*(-(-self._extents.max(axis=0) // 8) * 8).tolist(), 3)
        self._pool = ThreadPoolExecutor(CORES)
        self._lock = threading.Lock()
        self._fetch: Callable[[np.ndarray], Any] | None = None

    @property
    def cache_bytes(self) -> int:
        """The size of all the canvases."""
        return len(self._samples) * int(np.prod(self._canvas))

    def __call__(self, step: int, positions: np.ndarray) -> Example:
        with self._lock:
            if self.cache and not self._fetch:
                self._fetch = self.cache(self._decode(np.arange(len(self._samples))))
        rows = self._order(step, positions)
        owners = positions.repeat(rows.size // positions.size)  # An example may have partners.
        seeds = [(self._seed, step, position) for position in owners.tolist()]
        canvases: Any = (self._fetch or self._decode)(rows)
        extents: Any = self._extents[rows]
        return Example(
            canvases, extents, padded_targets(self._samples, rows, self._capacity, seeds)
        )

    def names(self, step: int, positions: np.ndarray) -> list[str]:
        """Returns the display names of the images at these positions."""
        examples = self._order(step, positions).reshape(positions.size, -1)
        return [" + ".join(str(self._images[row]) for row in rows) for rows in examples]

    def _decode(self, rows: np.ndarray) -> np.ndarray:
        canvases = np.zeros((rows.size, *self._canvas), np.uint8)

        def fill(canvas: np.ndarray, row: int) -> None:
            height, width = self._extents[row].tolist()
            pixels = decode(self._images[row], longest=self._longest)
            fits = pixels.shape[:2] == (height, width)
            canvas[:height, :width] = pixels if fits else resize(pixels, (height, width))

        list(self._pool.map(fill, canvases, rows.ravel()))
        return canvases.reshape(*rows.shape, *self._canvas)
