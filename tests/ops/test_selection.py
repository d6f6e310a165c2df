import functools
import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from detect import ops
from tests.oracles import boxes as oracle

RNG = np.random.default_rng(0)
BOXES, SCORES = oracle.random_boxes(RNG, 30), np.float32(RNG.random((30, 3)))


@pytest.mark.parametrize(
    ("function", "factor"),
    [
        (ops.top_detections, lambda iou: 1),
        (ops.soft_nms, lambda iou: math.exp(-(iou**2) / 0.5)),
        (functools.partial(ops.soft_nms, sigma=None), lambda iou: 1 - iou if iou > 0.3 else 1),
    ],
)
def test_selections_agree_with_a_loop(function, factor):
    scores, rows, labels = np.array(oracle.soft_nms(BOXES, SCORES, factor, 0.4)).T
    actual = jax.jit(functools.partial(function, score_threshold=0.4, max_detections=99))(
        BOXES, SCORES
    )
    padding = 0, 99 - len(rows)
    assert_allclose(actual.scores, np.pad(scores, padding), rtol=1e-5)
    assert_array_equal(actual.labels, np.pad(labels, padding, constant_values=-1))
    assert_array_equal(actual.boxes, np.pad(BOXES[rows.astype(int)], [padding, (0, 0)]))


@pytest.mark.parametrize("function", [ops.top_detections, ops.soft_nms])
def test_one_label_for_each_box_is_a_table_with_one_score_in_each_row(function):
    labels = SCORES.argmax(axis=1)
    select = jax.jit(functools.partial(function, max_detections=30))
    table = np.where(labels[:, None] == np.arange(3), SCORES, 0)
    jax.tree.map(
        assert_array_equal, select(BOXES, SCORES.max(axis=1), labels), select(BOXES, table)
    )
