"""Random ground truth and detections on a coarse grid, so that ties of every kind are common."""

from dataclasses import replace

import numpy as np

from detect.data import Samples
from detect.metrics import Results

CLASSES = ("a", "b", "c", "never true")


def random_case(seed, *, difficult=0.0, crowd=0.0):
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.integers(0, 4, (count, 2)) * 20.0
        return np.hstack([corners, corners + rng.integers(1, 8, (count, 2)) * 20])

    counts = rng.integers(0, 7, 12)
    labels = [rng.integers(0, 3, count) for count in counts]
    ids = (rng.permutation(12) * 7).tolist()
    truth = Samples.from_lists(CLASSES, ids, None, [(200, 200)] * 12, [*map(boxes, counts)], labels)
    total = len(truth.boxes)
    truth = replace(
        truth,
        difficult=rng.random(total) < difficult,
        crowd=rng.random(total) < crowd,
        areas=truth.areas * rng.uniform(0.3, 1, total),
    )
    near = rng.integers(0, total, 100)
    results = Results(
        rows=np.append(truth.rows[near], rng.integers(0, 12, 100)),
        boxes=np.vstack([truth.boxes[near] + rng.integers(0, 2, (100, 4)) * 10, boxes(100)]),
        scores=rng.integers(1, 20, 200) / 20,
        labels=np.append(truth.labels[near], rng.integers(0, 4, 100)),
    )
    return truth, results
