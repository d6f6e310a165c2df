import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect.losses import Targets, iou_loss, total, yolo9000_loss
from detect.ops import WordTree
from tests.oracles import boxes as oracle
from tests.oracles.ssd import match_nearest
from tests.oracles.yolo import sigmoid

SHAPE = 3, 4, 2, 8
ANCHORS = np.array([[0.9, 1.3], [2.5, 1.6]])  # In cells.


def decoded(outputs):
    boxes = []
    for row, column, a in np.ndindex(SHAPE[:3]):
        x, y = np.array([column, row]) + 0.5 + ANCHORS[a] * outputs[row, column, a, :2]
        w, h = ANCHORS[a] * np.exp(outputs[row, column, a, 2:4])
        boxes.append(oracle.corner_form(x / 4, y / 3, w / 4, h / 3))
    return boxes


def by_loop(outputs, fixed, boxes, labels):
    """Returns the total and the count. Targets come from `fixed`, so they pass no gradient."""
    matches, loss = match_nearest(decoded(np.zeros(SHAPE)), boxes), 0.0
    predictions = zip(outputs.reshape(-1, 8), decoded(outputs), decoded(fixed), strict=True)
    for anchor, (fields, box, fixed_box) in enumerate(predictions):
        if anchor in matches:
            truth = boxes[matches[anchor]]
            loss += 2 * (1 - oracle.distance_iou(box, truth))
            loss += 2.5 * (sigmoid(fields[4]) - oracle.iou(fixed_box, truth)) ** 2
            loss += oracle.cross_entropy(fields[5:], labels[matches[anchor]])
        elif all(oracle.iou(fixed_box, truth) <= 0.6 for truth in boxes):
            loss += sigmoid(fields[4]) ** 2 / 2
    return loss / max(len(matches), 1), len(matches)


@pytest.mark.parametrize("objects", [0, 1, 4])
def test_value_and_gradient_agree_with_a_loop(objects):
    rng = np.random.default_rng(objects)
    outputs = rng.normal(0, 0.3, SHAPE).astype(np.float32)
    boxes, labels, mask = oracle.random_boxes(rng, 6), rng.integers(0, 3, 6), np.arange(6) < objects

    def loss(outputs):
        result = iou_loss(outputs, Targets(boxes, labels, mask, -1), 32 * ANCHORS, centres="anchor")
        return total(result), result.count

    actual, gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))(outputs)
    real = outputs, boxes[mask], labels[mask]
    assert_allclose(actual, by_loop(outputs, *real), rtol=1e-5)
    expected = oracle.numerical_gradient(lambda x: by_loop(x, *real)[0], outputs)
    assert_allclose(gradient, expected, atol=1e-4)


@pytest.mark.slow
def test_it_can_be_yolo9000s_box_loss():
    outputs = np.random.default_rng(0).normal(size=(3, 3, 1, 5 + 2)).astype("f")
    arguments = outputs, Targets.from_lists([[0.1, 0.2, 0.6, 0.7]], [1]), np.array([[40.0, 40.0]])
    on_tree = yolo9000_loss(*arguments, WordTree([-1, -1]), box_loss=iou_loss)
    assert total(on_tree) == pytest.approx(total(iou_loss(*arguments)))
