"""Chooses the images of each step. The step number is the only state to save."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

Order = Callable[[int, np.ndarray], np.ndarray]
"""Maps (step, positions in its global batch) to the rows of the samples at those positions."""


def shuffled(count: int, batch_size: int, seed: int, *stream: int) -> Order:
    """Returns an order with every row once per epoch, reshuffled. A batch can span epochs.

    Each `stream` gives other shuffles for the same seed.
    """

    @functools.lru_cache(maxsize=4)
    def permutation(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, count, epoch, *stream]).permutation(count)

    def rows(step: int, positions: np.ndarray) -> np.ndarray:
        epochs, offsets = np.divmod(step * batch_size + positions.astype(np.int64), count)
        result = np.empty_like(offsets)
        for epoch in np.unique(epochs):
            result[epochs == epoch] = permutation(int(epoch))[offsets[epochs == epoch]]
        return result

    return rows


def repeated(count: int, repeats: int, batch_size: int, seed: int) -> Order:
    """Returns an endless order, in rounds: `repeats` epochs of each `count` consecutive rows."""
    within_round = shuffled(count, batch_size, seed)

    def rows(step: int, positions: np.ndarray) -> np.ndarray:
        rounds = (step * batch_size + positions.astype(np.int64)) // (count * repeats)
        return rounds * count + within_round(step, positions)

    return rows


def with_partners(first: Order, partners: int, count: int, batch_size: int, seed: int) -> Order:
    """Adds a last axis to an order: its own row, then rows from other shuffles of `count` rows."""
    orders = [first, *(shuffled(count, batch_size, seed, k + 1) for k in range(partners))]
    return lambda step, positions: np.stack([one(step, positions) for one in orders], axis=-1)


def mixed(
    first: np.ndarray, second: np.ndarray, from_second: int, batch_size: int, seed: int
) -> Order:
    """Returns an order that mixes two sets of rows, each shuffled in its own epochs.

    `from_second` positions in each batch go to the second set. They are evenly spread, so that
    every device and micro-batch sees both.
    """
    orders = (
        shuffled(len(first), batch_size - from_second, seed),
        shuffled(len(second), from_second, seed),
    )

    def rows(step: int, positions: np.ndarray) -> np.ndarray:
        before = positions * from_second // batch_size  # Earlier positions of the second set.
        is_second = (positions + 1) * from_second // batch_size > before
        of_first, of_second = orders[0](step, positions - before), orders[1](step, before)
        return np.where(is_second, second[of_second], first[of_first])

    return rows


def multi_scale[T](sizes: Sequence[T], steps: int, seed: int) -> Callable[[int], T]:
    """Returns darknet's size schedule: a random size every 10 steps, ending on the last size."""
    finish = steps - min(200, steps // 20)

    def size(step: int) -> T:
        index = int(np.random.default_rng([seed, step // 10]).integers(len(sizes)))
        return sizes[-1 if step >= finish else index]

    return size
