"""Top-1 and top-5 accuracy."""

import numpy as np

from detect.results import Results


def top_k(image_labels: np.ndarray, results: Results, k: int) -> float:
    """The share of pictures whose label is among their `k` best-scoring results."""
    order = np.lexsort((-results.scores, results.rows))
    rows, labels = results.rows[order], results.labels[order]
    rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return len(np.unique(rows[(rank < k) & (labels == image_labels[rows])])) / len(image_labels)
