"""Which pictures each step sees. The step's number is the only state that there is to save."""

import functools
from collections.abc import Callable

import numpy as np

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
