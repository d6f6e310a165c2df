"""The set prediction loss, against a search over every assignment."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import losses, ops
from detect.structures import Targets
from tests.oracles.boxes import iou


def focal(logit, is_positive, alpha=0.3):
    chance = 1 / (1 + np.exp(-logit if is_positive else logit))
    return -(alpha if is_positive else 1 - alpha) * (1 - chance) ** 2 * np.log(chance)


def box_loss(a, b):
    def centres(box):
        return np.r_[(box[:2] + box[2:]) / 2, box[2:] - box[:2]]

    overlap = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    union = np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - overlap
    hull = np.prod(np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2]))
    return np.abs(centres(a) - centres(b)).sum() + 1 - iou(a, b) + (hull - union) / hull


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_loss_is_the_least_over_all_assignments(count):
    rng = np.random.default_rng(count)
    predicted, boxes = (np.sort(rng.uniform(size=(n, 2, 2)), axis=1).reshape(n, 4) for n in (5, 7))
    logits, labels = rng.normal(0, 2, (5, 3)), rng.integers(0, 3, 7)

    def total(chosen):
        positives = set(zip(chosen, labels, strict=False))
        classes = sum(focal(x, index in positives) for index, x in np.ndenumerate(logits))
        return classes + sum(map(box_loss, predicted[list(chosen)], boxes))

    targets = Targets(boxes, labels, np.arange(7) < count, -1)
    loss = jax.jit(losses.set_loss)((logits, predicted), targets)
    least = min(map(total, itertools.permutations(range(5), count)))
    assert_allclose(sum(loss.terms.values()), least, rtol=1e-5)
    assert loss.count == count


def test_with_too_few_predictions_the_dearest_box_goes_without():
    costs = np.float32([[9, 1, 5, 0], [9, 2, 3, 0]])
    index, is_matched = ops.match_hungarian(costs, np.array([True, True, True, False]))
    assert index.tolist() == [1, 2] and is_matched.all()


def test_the_quality_focal_loss():
    logits, quality = np.random.default_rng(0).random((2, 40)) * [[12], [1]] - [[6], [0]]
    p = 1 / (1 + np.exp(-logits))
    expected = -((quality - p) ** 2) * (quality * np.log(p) + (1 - quality) * np.log(1 - p))
    assert_allclose(losses.quality_focal_loss(logits, quality), expected, rtol=1e-4, atol=1e-7)
    assert jax.grad(lambda x: losses.quality_focal_loss(x, 0.5, beta=0.5))(0.0) == 0


def test_the_focal_loss_of_a_confident_mistake_is_finite():
    loss = losses.focal_loss(np.float32([-200, 200]), np.array([1, 0]))
    assert_allclose(loss, [0.25 * 200, 0.75 * 200])
