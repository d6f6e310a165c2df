import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from detect import ops
from detect.ops import suppression
from tests.oracles import boxes as oracle


def assert_detections(actual, boxes, expected, length):
    scores, indices, labels = np.array(expected[:length]).reshape(-1, 3).T
    count = len(scores)
    assert_array_equal(actual.scores, np.pad(np.float32(scores), (0, length - count)))
    assert_array_equal(actual.labels, np.pad(labels, (0, length - count), constant_values=-1))
    assert_array_equal(actual.boxes[:count], boxes[indices.astype(int)])
    assert not actual.boxes[count:].any()


@pytest.mark.parametrize("tile", [16, 512])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_detections": 20},
        {"max_candidates": 25},
        {"across_classes": True, "iou_threshold": 0.2},
        {"score_threshold": 0.7, "iou_threshold": 0.0},
        {"score_threshold": 2.0},
    ],
)
def test_nms_agrees_with_the_plain_loop(settings, tile, monkeypatch):
    monkeypatch.setattr(suppression, "TILE", tile)
    monkeypatch.setattr(suppression, "KEPT_BLOCK", 2 * tile)
    rng = np.random.default_rng(tile)
    boxes = np.stack([oracle.random_boxes(rng, 60, grid) for grid in (None, 4, 8)])
    scores = rng.random((3, 60, 3), np.float32)
    scores[1:] = np.round(scores[1:] * 8) / 8  # Ties, and zeros.

    actual = jax.device_get(
        jax.jit(jax.vmap(functools.partial(ops.nms, **settings)))(boxes, scores)
    )

    for image in range(3):
        table = scores[image]
        rank = (-table).argsort(axis=0, kind="stable").argsort(axis=0)
        allowed = (table > settings.get("score_threshold", 0)) & (
            rank < settings.get("max_candidates", 60)
        )
        candidates = [(table[box, label], box, label) for box, label in np.argwhere(allowed)]
        rules = settings.get("iou_threshold", 0.45), settings.get("across_classes", False)
        expected = oracle.nms(boxes[image], candidates, *rules)
        one = jax.tree.map(lambda x, image=image: x[image], actual)
        assert_detections(one, boxes[image], expected, settings.get("max_detections", 180))


@pytest.mark.parametrize("labelled", [False, True])
def test_one_score_per_box(labelled):
    rng = np.random.default_rng(0)
    boxes, scores = oracle.random_boxes(rng, 700), rng.random(700, np.float32)
    labels = rng.integers(0, 3, 700) * labelled
    expected = oracle.nms(boxes, list(zip(scores, range(700), labels, strict=True)), 0.45)
    assert_detections(ops.nms(boxes, scores, labels if labelled else None), boxes, expected, 700)


def test_a_dropped_box_suppresses_nothing():
    chain = np.float32([[x, 0, x + 4, 1] for x in range(40)])  # Only neighbours overlap enough.
    actual = ops.nms(chain, np.linspace(1, 0.1, 40), max_detections=20)
    assert_array_equal(actual.boxes, chain[::2])


def test_no_boxes():
    assert_array_equal(ops.nms(np.zeros((0, 4)), np.zeros(0), max_detections=2).labels, [-1, -1])


def test_gradients_reach_what_was_kept():
    boxes, scores = np.float32([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]), np.float32([3, 2, 1])
    assert_array_equal(jax.grad(lambda s: ops.nms(boxes, s).scores.sum())(scores), [1, 0, 1])
    assert_array_equal(jax.grad(lambda b: ops.nms(b, scores).boxes.sum())(boxes)[:, 0], [1, 0, 1])
