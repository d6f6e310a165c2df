"""The anchor-free family's coding, assignment and loss, against their oracles."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import losses, ops
from detect.structures import Targets
from tests.oracles import anchor_free as oracle
from tests.oracles.boxes import random_boxes

SIZE, STRIDES = (64, 96), (8, 16, 32)
CELLS = ops.grid_cells(SIZE, STRIDES)


def scene(count, seed):
    """Random outputs, and targets whose padding holds plausible boxes, so that a leak shows."""
    rng = np.random.default_rng(seed)
    sides = np.float32(rng.normal(size=(len(CELLS), 4, 6)) - 0.4 * np.arange(6))
    logits, best = rng.normal(size=(len(CELLS), 3)).astype("f"), rng.permutation(len(CELLS))[:90]
    mask, boxes = rng.permutation(6) < count, random_boxes(rng, 6)
    boxes[::2] = ops.to_corners(np.c_[rng.uniform(0.3, 0.7, (3, 2)), [(0.33, 0.5)] * 3])
    targets = Targets(boxes, rng.integers(0, 3, 6), mask, np.int32(-1))
    return (logits, sides, best, random_boxes(rng, 90)), targets


def test_cells_and_coding():
    assert_allclose(CELLS, oracle.cells(SIZE, STRIDES), atol=1e-7)
    (_, sides, _, _), _ = scene(0, 0)
    boxes = ops.decode_distances(ops.expected_distances(sides), CELLS)
    assert_allclose(boxes, [*map(oracle.decode, sides, CELLS)], atol=1e-5)
    distances = ops.encode_distances(boxes, CELLS)
    assert_allclose(distances, [*map(oracle.distances, np.asarray(boxes), CELLS)], atol=1e-5)
    assert_allclose(ops.two_hot(np.float32([1.25, -3, 9]), 3), [[0, 0.75, 0.25], *np.eye(3)[::2]])


def test_generalised_iou():
    a, b = (random_boxes(np.random.default_rng(seed), 50) for seed in range(2))
    assert_allclose(ops.generalised_iou(a, b), [*map(oracle.generalised_iou, a, b)], atol=1e-5)
    assert ops.generalised_iou(np.float32([0, 0, 1, 1]), np.float32([2, 0, 3, 1])) == pytest.approx(
        -1 / 3
    )


@pytest.mark.parametrize("count", [0, 1, 3, 6])
def test_assignment_and_loss_agree_with_loops(count):
    outputs, targets = scene(count, count)
    boxes, labels = targets.boxes[targets.mask], targets.labels[targets.mask]
    predicted, scores = (
        np.float32([*map(oracle.decode, outputs[1], CELLS)]),
        jax.nn.sigmoid(outputs[0]),
    )

    index, quality = jax.jit(ops.match_task_aligned)(CELLS, predicted, scores, targets)
    expected = oracle.assign(CELLS, predicted, np.asarray(scores), boxes, labels)
    assert set(np.flatnonzero(quality)) == set(expected) and len(expected) >= count
    for cell, (box, wanted) in expected.items():
        assert index[cell] == np.flatnonzero(targets.mask)[box]
        assert quality[cell] == pytest.approx(wanted, rel=1e-3)

    loss = jax.jit(losses.aligned_loss)(outputs, targets, CELLS)
    terms, total = oracle.loss(outputs, boxes, labels, CELLS)
    assert jax.tree.map(float, loss.terms) == pytest.approx(terms, rel=1e-4)
    assert loss.count == pytest.approx(total, rel=1e-4)
    assert terms["refine_loss"] > 0 or count < 3


def test_a_box_between_the_cells_centres_still_gets_cells():
    speck = Targets.from_lists([[15 / 96, 15 / 64, 17 / 96, 17 / 64]], [0])
    predicted = ops.decode_distances(np.ones((len(CELLS), 4)), CELLS)
    _, quality = ops.match_task_aligned(CELLS, predicted, np.full((len(CELLS), 1), 0.01), speck)
    assert np.flatnonzero(quality).tolist() == [13, 14, 25, 26, 120]  # The last is at stride 32.
    assert_allclose(quality.max(), 4 / 256, rtol=1e-4)


def test_gradients_are_finite_with_flat_boxes_and_extreme_outputs():
    (logits, sides, best, refined), targets = scene(3, 0)
    targets.boxes[:4, 2:] = targets.boxes[:4, :2]

    def total(logits, sides, refined):
        return losses.total(losses.aligned_loss((logits, sides, best, refined), targets, CELLS))

    gradients = jax.jit(jax.grad(total, (0, 1, 2)))(1e3 * logits, 1e3 * sides, 0 * refined)
    assert all(np.isfinite(x).all() for x in gradients) and gradients[0].any()


def test_sampling_boxes_that_reach_outside():
    rng = np.random.default_rng(0)
    features, boxes, grid = rng.random((5, 7, 2), "f"), random_boxes(rng, 6), (-0.6, 0.0, 0.5, 1.7)
    expected = [
        [
            [oracle.sample(features, x1 + u * (x2 - x1), y1 + v * (y2 - y1)) for u in grid]
            for v in grid
        ]
        for x1, y1, x2, y2 in boxes
    ]
    assert_allclose(ops.sample_boxes(features, boxes, grid), expected, atol=1e-5)
