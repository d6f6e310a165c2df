import csv
import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import ops

pytestmark = pytest.mark.optimised


@pytest.fixture(scope="module")
def voc2007(reference_data):
    with gzip.open(reference_data / "voc-trainval-boxes.csv.gz", "rt", encoding="utf-8") as file:
        rows = [
            row for row in csv.DictReader(file) if (row["year"], row["difficult"]) == ("2007", "0")
        ]
    sides = [("xmin", "xmax", "width"), ("ymin", "ymax", "height")]
    return np.float32(
        [[(float(r[b]) - float(r[a])) / float(r[side]) for a, b, side in sides] for r in rows]
    )


@pytest.mark.parametrize(("k", "published"), [(5, 0.610), (9, 0.672)])
def test_the_papers_mean_iou_is_reached(voc2007, k, published):
    assert ops.mean_iou(voc2007, ops.kmeans_anchors(voc2007, k)) >= published


def test_iou_beats_euclidean_distance(voc2007):
    by_iou, euclidean = (ops.kmeans_anchors(voc2007, 5, distance=d) for d in ("iou", "euclidean"))
    assert ops.mean_iou(voc2007, by_iou) > ops.mean_iou(voc2007, euclidean) + 0.01


def test_clear_clusters_are_found_smallest_first():
    centres = np.float32([[0.05, 0.05], [0.1, 0.5], [0.8, 0.3]])
    sizes = np.tile(centres[::-1], (50, 1)) * np.random.default_rng(0).uniform(0.95, 1.05, (150, 2))
    assert_allclose(ops.kmeans_anchors(sizes, 3), centres, rtol=0.03)


def test_more_anchors_than_different_boxes():
    assert_allclose(ops.kmeans_anchors(np.float32([[3, 4]] * 2), 5), [[3, 4]] * 5)
