"""Turns samples into training batches: images decoded onto uint8 canvases, and padded targets."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from detect.common.concurrency import CORES, prefetch_map
from detect.data.images import decode, in_memory
from detect.data.order import Order, shuffled
from detect.data.resize import resize
from detect.data.samples import Samples
from detect.data.streaming import is_deferred, is_unchecked, is_unmeasured, threads_for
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
        self,
        samples: Samples,
        order: Order,
        *,
        longest: int,
        capacity: int,
        seed: int,
        prepare: Callable[[Samples], Samples] = lambda samples: samples,
    ) -> None:
        """Shrinks images to a long side of `longest`, and never enlarges them.

        `prepare` does to annotations that are read late what has been done to `samples`.
        """
        assert samples.pictures is not None
        self.cache: Cache | None = None
        self._samples, self._images, self._order = samples, samples.pictures, order
        self._longest, self._capacity, self._seed = longest, capacity, seed
        self._prepare, self._extents = prepare, self._shrunk(samples.sizes)
        largest = (
            np.full(2, longest)
            if any(map(is_unmeasured, self._images))
            else self._extents.max(axis=0)
        )
        # Matrix units are fastest on multiples of eight.
        self._canvas = (*(-(-largest // 8) * 8).tolist(), 3)
        self._pool, threads = ThreadPoolExecutor(CORES), threads_for(self._images)
        # Waiting for a bucket takes many threads, which would only hinder each other's decoding.
        self._fetching = ThreadPoolExecutor(threads) if threads > CORES else None
        self._lock = threading.Lock()
        self._fetch: Callable[[np.ndarray], Any] | None = None

    @property
    def cache_bytes(self) -> float:
        """The size of all the canvases, or infinity if the images are not to be read at once."""
        if any(map(is_unchecked, self._images)):
            return math.inf
        return len(self._samples) * math.prod(self._canvas)

    def __call__(self, step: int, positions: np.ndarray) -> Example:
        with self._lock:
            if self.cache and not self._fetch:
                self._fetch = self.cache(
                    self._decode(self._samples, np.arange(len(self._samples)))[0]
                )
        samples, rows = self._samples, self._order(step, positions)
        owners = positions.repeat(rows.size // positions.size)  # An example may have partners.
        seeds = [(self._seed, step, position) for position in owners.tolist()]
        if is_deferred(self._images[0]):
            records: list[Any] = [self._images[row] for row in rows.ravel()]
            loaded = Samples.concatenate(
                [*(self._fetching or self._pool).map(lambda x: x.load(), records)]
            )
            samples, rows = self._prepare(loaded), np.arange(rows.size).reshape(rows.shape)
        images: Any = (
            (self._fetch(rows), self._extents[rows]) if self._fetch else self._decode(samples, rows)
        )
        return Example(images[0], images[1], padded_targets(samples, rows, self._capacity, seeds))

    def names(self, step: int, positions: np.ndarray) -> list[str]:
        """Returns the display names of the images at these positions."""
        examples = self._order(step, positions).reshape(positions.size, -1)
        return [" + ".join(str(self._images[row]) for row in rows) for rows in examples]

    def _shrunk(self, sizes: np.ndarray) -> np.ndarray:
        shrink = np.minimum(self._longest / sizes.max(axis=-1, keepdims=True), 1)
        return np.rint(sizes * shrink).clip(1).astype(np.int32)

    def _decode(self, samples: Samples, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the canvases and the extents."""
        canvases = np.zeros((rows.size, *self._canvas), np.uint8)
        extents = self._shrunk(samples.sizes[rows.ravel()])

        def fill(canvas: np.ndarray, extent: np.ndarray, image: Any, source: Any) -> None:
            pixels = decode(source, longest=self._longest)
            if is_unmeasured(image):
                extent[:] = self._shrunk(np.array(pixels.shape[:2]))
            height, width = extent.tolist()
            fits = pixels.shape[:2] == (height, width)
            canvas[:height, :width] = pixels if fits else resize(pixels, (height, width))

        assert samples.pictures is not None
        images = [samples.pictures[row] for row in rows.ravel()]
        sources = self._fetching.map(in_memory, images) if self._fetching else images
        list(self._pool.map(fill, canvases, extents, images, sources))
        return canvases.reshape(*rows.shape, *self._canvas), extents.reshape(*rows.shape, 2)
