import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import ops
from detect.assemble.config import load_config
from detect.common import components
from detect.losses import Targets, total, yolo9000_loss, yolov1_loss, yolov2_loss
from tests.oracles import tree as tree_oracle
from tests.oracles import yolo as oracle
from tests.oracles.boxes import numerical_gradient, random_boxes

VOC_ANCHORS = load_config("yolov2_voc_darknet")["model"]["anchors"]
ANCHORS = np.array([[0.5, 0.7], [1.5, 1.0]])
PARENTS = [-1, -1, 0, 0, 2]


def loss_of(config):
    return components.bind(load_config(config)["loss"])


def case(objects, shape, classes=3):
    """Returns outputs, padded targets, and those as plain arrays. Eight objects share anchors."""
    rng = np.random.default_rng(objects)
    boxes, labels, mask = (
        random_boxes(rng, 10),
        rng.integers(0, classes, 10),
        rng.permutation(10) < objects,
    )
    outputs = rng.normal(0.1, 0.6, shape).astype(np.float32)
    return outputs, Targets(boxes, labels, mask, np.int32(-1)), (boxes[mask], labels[mask])


def assert_agrees(ours, reference, outputs):
    """Compares every term, and the gradient of their sum."""
    (_, terms), gradient = jax.jit(
        jax.value_and_grad(lambda x: (total(ours(x)), ours(x).terms), has_aux=True)
    )(outputs)
    wide = np.float64(outputs)
    assert {k: float(v) for k, v in terms.items()} == pytest.approx(
        reference(wide, wide), rel=1e-4, abs=1e-6
    )
    expected = numerical_gradient(lambda x: sum(reference(x, wide).values()), wide)
    assert_allclose(gradient, expected, atol=1e-4)


def test_yolo_tensorflows_golden_loss():
    box = ops.to_corners(np.array([[200, 164, 112, 224]]) / 448)
    targets = Targets.from_lists(box, [11])
    assigned = ops.assign_yolov1(targets.boxes, targets.mask, (7, 7))
    assert (assigned.row, assigned.column) == (2, 3)
    assert_allclose(assigned.target[0], [0.125, 0.5625, 0.5, 0.707107], atol=1e-6)

    zeros = np.zeros((7, 7, 20), "f"), np.zeros((7, 7, 2), "f"), np.zeros((7, 7, 2, 4), "f")
    loss = loss_of("yolov1_tensorflow")(zeros, targets)
    expected = {"coord_loss": 10.8203125, "class_loss": 2, "object_loss": 0, "noobject_loss": 0}
    assert {name: float(term) for name, term in loss.terms.items()} == pytest.approx(expected)
    assert loss.extras.keys() == {"iou", *(f"boxes_delta_{field}" for field in "xywh")}
    assert_allclose(loss.extras["boxes_delta_y"][2, 3], [-0.5625] * 2, atol=1e-6)


@pytest.mark.parametrize("objects", [0, 1, 8])
@pytest.mark.parametrize(
    ("config", "weights"),
    [
        ("yolov1_tensorflow", (5, 1, 1, 2)),
        ("yolov1_voc", (5, 1, 0.5, 1)),
        ("yolov1_voc_darknet", (2.5, 0.5, 0.25, 0.5)),
    ],
)
def test_yolov1_agrees_with_a_loop(config, weights, objects):
    outputs, targets, plain = case(objects, (3, 4, 13))
    outputs[1, :, 5:] = (
        np.tile([3, 3, 0.1, 0.1], 2) + outputs[1, :, 5:] / 10
    )  # These overlap nothing.
    assert_agrees(
        lambda x: loss_of(config)(
            (x[..., :3], x[..., 3:5], x[..., 5:].reshape(3, 4, 2, 4)), targets
        ),
        lambda x, fixed: oracle.yolov1(
            x, fixed, *plain, weights, tensorflow="tensorflow" in config
        ),
        outputs,
    )


def test_the_golden_region_loss():
    targets = Targets.from_lists(ops.to_corners([[0.52, 0.41, 0.3, 0.36]]), [3])
    assigned = ops.assign_yolov2(targets.boxes, targets.mask, (13, 13), VOC_ANCHORS)
    assert (assigned.row, assigned.column, assigned.anchor) == (5, 6, 1)
    assert_allclose(assigned.target[0], [0.76, 0.33, 0.200094, 0.154647], atol=2e-6)
    outputs = np.zeros((13, 13, 5, 25), np.float32)
    predicted = ops.decode_yolov2(outputs[..., :4], VOC_ANCHORS)[5, 6, 1]
    assert_allclose(ops.paired_iou(predicted, targets.boxes[0]), 0.701355, atol=2e-6)

    loss = yolov2_loss(outputs, targets, VOC_ANCHORS, images_seen=0)
    assert_allclose(list(loss.terms.values()), [0.151789, 0.101360, 2.995732, 105.5, 0], atol=3e-6)
    assert_allclose(total(loss), 108.748881, rtol=1e-6)


@pytest.mark.parametrize(
    ("objects", "ours", "theirs"),
    [
        (0, {"images_seen": 0}, {"early": True}),
        (1, {"images_seen": 12_800}, {"early": False}),
        (8, {"images_seen": 12_799}, {"early": True}),
        (
            8,
            {"bias_match": False, "rescore": False},
            {"early": False, "bias_match": False, "rescore": False},
        ),
        (8, {"centres": "anchor", "images_seen": 0}, {"early": True, "sigmoid_centres": False}),
    ],
)
def test_yolov2_agrees_with_a_loop(objects, ours, theirs):
    outputs, targets, plain = case(objects, (2, 3, 2, 8))
    assert_agrees(
        lambda x: yolov2_loss(x, targets, ANCHORS * 32, **ours),
        lambda x, fixed: oracle.yolov2(x, fixed, *plain, ANCHORS, **theirs),
        outputs,
    )


def test_flat_boxes_on_the_border_and_huge_outputs_stay_finite():
    targets = Targets.from_lists([[1, 1, 1, 1], [0, 0.5, 0, 0.9]], [0, 1], capacity=4)
    assert ops.assign_yolov2(targets.boxes, targets.mask, (2, 3), ANCHORS).column[0] == 2
    outputs = np.full((2, 3, 2, 8), 300, np.float32)
    v2 = jax.jit(jax.grad(lambda x: total(yolov2_loss(x, targets, ANCHORS))))
    v1 = jax.jit(
        jax.grad(
            lambda x: total(
                yolov1_loss((x[..., 0, :], x[..., 0], x[..., :4]), targets, iou_gradient=True)
            )
        )
    )
    assert all(
        np.isfinite(gradient(x)).all() for gradient in (v1, v2) for x in (outputs, 0 * outputs)
    )


def path_loss(logits, label):
    return -np.log(tree_oracle.absolute(PARENTS, logits, label))


joint_loss = functools.partial(yolo9000_loss, anchors=ANCHORS * 32, tree=ops.WordTree(PARENTS))


def test_an_image_with_boxes_has_the_region_loss_under_the_tree():
    outputs, targets, plain = case(4, (2, 3, 2, 10), classes=5)
    unused = {"label_loss": 0, "floor_loss": 0}
    assert_agrees(
        lambda x: joint_loss(x, targets),
        lambda x, fixed: (
            oracle.yolov2(x, fixed, *plain, ANCHORS, early=False, class_loss=path_loss) | unused
        ),
        outputs,
    )


@pytest.mark.parametrize(
    ("by_parent", "label", "shift"), [(False, 4, 0), (False, 0, -3), (True, 4, -3), (True, 1, 0)]
)
def test_an_image_with_a_label_trains_one_prediction_and_no_box(by_parent, label, shift):
    outputs = case(0, (2, 3, 2, 10))[0] * 2
    outputs[..., 4] = outputs[..., 4] / 4 + shift
    node = PARENTS[label] if by_parent else label

    def reference(x, fixed):
        scores = [
            oracle.sigmoid(t[4]) * tree_oracle.absolute(PARENTS, t[5:], node)
            for t in fixed.reshape(-1, 10)
        ]
        best = x.reshape(-1, 10)[np.argmax(scores)]
        unused = dict.fromkeys(
            ["coord_loss", "object_loss", "class_loss", "noobject_loss", "prior_loss"], 0
        )
        floor = 2.5 * max(0.3 - oracle.sigmoid(best[4]), 0) ** 2
        assert (floor > 0) == (shift < 0)
        return unused | {"label_loss": path_loss(best[5:], label), "floor_loss": floor}

    targets = Targets.from_lists(image_label=label)
    assert_agrees(
        lambda x: joint_loss(x, targets, choose_by_parent=by_parent, images_seen=0),
        reference,
        outputs,
    )
