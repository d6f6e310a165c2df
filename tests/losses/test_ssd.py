import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import ops
from detect.losses import Targets, ssd_loss, total
from tests.oracles import ssd as oracle
from tests.oracles.boxes import numerical_gradient, random_boxes

PRIORS = np.asarray(ops.prior_box(100, 3, 30, 60, [2], variances=(0.1, 0.1, 0.2, 0.2)))
paper_loss = jax.jit(functools.partial(ssd_loss, priors=PRIORS, background_negatives=0))


def case(seed, objects, grid=None):
    rng = np.random.default_rng(seed)
    outputs = rng.normal(size=(2, len(PRIORS), 4)).astype(np.float32)
    boxes, labels = random_boxes(rng, 8, grid), rng.integers(0, 3, 8)
    targets = Targets(boxes, labels, np.arange(8) < objects, np.int32(-1))
    return outputs, targets, (PRIORS[:, :4], boxes[:objects], labels[:objects])


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("objects", [0, 1, 3, 8])
def test_the_loss_agrees_with_a_loop(objects, flat):
    for seed in range(5):
        outputs, targets, plain = case(seed, objects)
        if flat:
            targets.boxes[0, 2] = targets.boxes[0, 0]
        loss = paper_loss(tuple(outputs), targets)
        actual = loss.terms["box_loss"], loss.terms["class_loss"], loss.count
        assert_allclose(actual, oracle.loss(*outputs, *plain), rtol=1e-5)


def test_the_gradient_agrees_with_finite_differences():
    outputs, targets, plain = case(0, 2)

    def reference(x):
        box_loss, class_loss, positives = oracle.loss(*x, *plain)
        return (box_loss + class_loss) / positives

    gradient = jax.grad(lambda x: total(paper_loss(tuple(x), targets)))(outputs)
    assert_allclose(gradient, numerical_gradient(reference, outputs), atol=1e-5)


def test_a_batch_divides_by_all_its_positives():
    cases = [case(seed, objects) for seed, objects in enumerate([0, 1, 5])]
    outputs, targets = jax.tree.map(lambda *x: np.stack(x), *[(tuple(o), t) for o, t, _ in cases])
    box_loss, class_loss, positives = np.sum([oracle.loss(*o, *plain) for o, _, plain in cases], 0)
    assert_allclose(
        total(jax.vmap(paper_loss)(outputs, targets)),
        (box_loss + class_loss) / positives,
        rtol=1e-5,
    )


def test_an_empty_image_trains_the_background_by_default():
    outputs, _, _ = case(0, 0)
    offsets, logits = jax.grad(lambda x: total(ssd_loss(x, Targets.from_lists(), PRIORS)))(
        tuple(outputs)
    )
    assert not offsets.any()
    assert (logits[:, 0] < 0).sum() == 16 and np.isfinite(logits).all()


def test_gradients_are_finite_with_flat_boxes_and_huge_outputs():
    outputs, targets, _ = case(1, 8, grid=2)
    gradient = jax.grad(lambda x: total(paper_loss(tuple(x), targets)))(outputs * 1e4)
    assert np.isfinite(gradient).all()
