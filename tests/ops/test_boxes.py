import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import ops
from tests.oracles import boxes as oracle


@pytest.mark.parametrize("grid", [None, 4])
def test_iou_agrees_with_a_loop(grid):
    rng = np.random.default_rng(0)
    a, b = oracle.random_boxes(rng, 30, grid), oracle.random_boxes(rng, 20, grid)
    expected = [[oracle.iou(one, other) for other in b] for one in a]
    assert_allclose(jax.jit(ops.iou)(a, b), expected, atol=1e-6)
    assert_allclose(jax.vmap(ops.iou)(a[None], b[None])[0], expected, atol=1e-6)


@pytest.mark.parametrize("grid", [None, 2])
def test_distance_iou_agrees_with_a_loop_and_has_a_finite_gradient(grid):
    a, b = np.split(oracle.random_boxes(np.random.default_rng(0), 200, grid), 2)
    assert_allclose(ops.distance_iou(a, b), [*map(oracle.distance_iou, a, b)], atol=1e-6)
    assert ops.distance_iou([0, 0, 1, 1], [3, 0, 4, 1]) == pytest.approx(-9 / 17)
    for other in (a, b):
        assert np.isfinite(jax.grad(lambda x, y: ops.distance_iou(x, y).sum())(a, other)).all()


def test_iou_has_a_finite_gradient_on_flat_and_empty_boxes():
    boxes = np.float32([[0, 0, 0, 0], [0.2, 0.2, 0.2, 0.6], [0, 0, 1e-12, 1e-12], [0, 0, 1, 1]])
    assert np.isfinite(jax.grad(lambda b: ops.iou(b, b).sum())(boxes)).all()


def test_box_forms():
    assert_allclose(ops.to_centres([1.0, 2, 5, 4]), [3, 3, 4, 2])
    assert_allclose(ops.to_corners([3.0, 3, 4, 2]), [1, 2, 5, 4])


def test_golden_encoding():
    prior, box = ops.to_corners([0.5, 0.5, 0.2, 0.4]), ops.to_corners([0.55, 0.45, 0.3, 0.2])
    assert_allclose(ops.encode(box, prior), [2.5, -1.25, 2.027326, -3.465736], atol=1e-5)


def test_priors_can_carry_their_variances():
    prior, box = np.float32([0.4, 0.3, 0.6, 0.7]), np.float32([0.4, 0.35, 0.7, 0.55])
    carried = ops.encode(box, np.r_[prior, 1, 1, 1, 1])
    assert_allclose(carried, [0.25, -0.125, np.log(1.5), np.log(0.5)], atol=1e-6)
    assert_allclose(ops.encode(box, prior, variances=(1, 1, 1, 1)), carried)


def test_decoding_undoes_encoding():
    rng = np.random.default_rng(1)
    boxes, priors = oracle.random_boxes(rng, 100), oracle.random_boxes(rng, 100)
    assert_allclose(ops.decode(ops.encode(boxes, priors), priors), boxes, atol=1e-5)


def test_coding_stays_finite_at_the_extremes():
    flat, prior = np.zeros(4, np.float32), np.float32([0.1, 0.1, 0.5, 0.5])
    assert np.isfinite(jax.grad(lambda box: ops.encode(box, prior).sum())(flat)).all()
    assert np.isfinite(ops.area(ops.decode(np.full(4, 1e4, np.float32), prior)))
