"""Top-1 and top-5 accuracy."""

import numpy as np

from detect.data import Results


def best(results: Results, k: int) -> Results:
    """Each image's `k` best-scoring results, image by image."""
    results = results.take(np.lexsort((-results.scores, results.rows)))
    rank = np.arange(len(results.rows)) - np.searchsorted(results.rows, results.rows)
    return results.take(rank < k)


def top_k(image_labels: np.ndarray, results: Results, k: int) -> float:
    """The share of images whose label is among their `k` best-scoring results."""
    rows, _, _, labels = best(results, k)
    return len(np.unique(rows[labels == image_labels[rows]])) / len(image_labels)
