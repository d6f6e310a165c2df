"""Top-1 and top-5 accuracy."""

import numpy as np

from detect.data import Results


def top_results(results: Results, k: int) -> Results:
    """Returns each image's `k` highest-scoring results, sorted by image."""
    results = results.take(np.lexsort((-results.scores, results.rows)))
    rank = np.arange(len(results.rows)) - np.searchsorted(results.rows, results.rows)
    return results.take(rank < k)


def top_k(image_labels: np.ndarray, results: Results, k: int) -> float:
    """Returns the fraction of images whose label is among their `k` highest-scoring results."""
    rows, _, _, labels = top_results(results, k)
    return len(np.unique(rows[labels == image_labels[rows]])) / len(image_labels)
