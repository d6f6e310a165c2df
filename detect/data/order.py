"""Which images each step sees. The step's number is the only state that there is to save."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Order = Callable[[int, np.ndarray], np.ndarray]
"""(step, positions in its global batch) -> the rows of the samples there."""


def shuffled(count: int, batch_size: int, seed: int) -> Order:
    """Every row once in each epoch, in a new order. A batch can span epochs."""

    @functools.lru_cache(maxsize=4)
    def permutation(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, count, epoch]).permutation(count)

    def rows(step: int, positions: np.ndarray) -> np.ndarray:
        epochs, places = np.divmod(step * batch_size + positions.astype(np.int64), count)
        found = np.empty_like(places)
        for epoch in np.unique(epochs):
            found[epochs == epoch] = permutation(int(epoch))[places[epochs == epoch]]
        return found

    return rows


def mixed(
    first: np.ndarray, second: np.ndarray, from_second: int, batch_size: int, seed: int
) -> Order:
    """Batches of two sets of rows, each shuffled by its own epochs.

    `from_second` places in each batch go to the second set. They are evenly spread, so that every
    device and micro-batch sees both.
    """
    orders = (
        shuffled(len(first), batch_size - from_second, seed),
        shuffled(len(second), from_second, seed),
    )

    def rows(step: int, positions: np.ndarray) -> np.ndarray:
        before = positions * from_second // batch_size  # Earlier places of the second set.
        is_second = (positions + 1) * from_second // batch_size > before
        of_first, of_second = orders[0](step, positions - before), orders[1](step, before)
        return np.where(is_second, second[of_second], first[of_first])

    return rows


def multi_scale(sizes: Sequence[T], steps: int, seed: int) -> Callable[[int], T]:
    """darknet's input sizes: a random one for each 10 steps, and the last one to finish with."""
    finish = steps - min(200, steps // 20)

    def size(step: int) -> T:
        drawn = int(np.random.default_rng([seed, step // 10]).integers(len(sizes)))
        return sizes[-1 if step >= finish else drawn]

    return size
