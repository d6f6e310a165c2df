"""Joint training on images with boxes and images with only a label (YOLO9000, section 4)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from detect.losses.yolov2 import yolov2_loss
from detect.ops import WordTree, path_log_probability
from detect.structures import Loss, Targets


def yolo9000_loss(
    outputs: Float[Array, "rows columns anchors 5+nodes"],
    targets: Targets,
    anchors: Float[Array, "anchors 2"],
    tree: WordTree,
    *,
    stride: int = 32,
    centres: str = "sigmoid",
    images_seen: ArrayLike = jnp.inf,
    box_loss: Callable[..., Loss] = yolov2_loss,
    log_probability: Callable[[WordTree, Array, Array], Array] = path_log_probability,
    choose_by_parent: bool = False,
    label_weight: float = 1.0,
    floor_weight: float = 5.0,
    objectness_floor: float = 0.3,
) -> Loss:
    """Applies `box_loss` on the tree to an image with boxes, and two terms to a label-only image.

    In a label-only image, the prediction with the highest objectness times label probability is
    trained towards the label's path, and an objectness of at least `objectness_floor`. No other
    prediction, and no box, gets a gradient from it.

    Args:
        outputs: Each anchor's tx, ty, tw, th, objectness logit and node logits.
        targets: The ground truth. Labels are nodes, and may be inner ones.
        anchors: (width, height) in input pixels.
        tree: The class hierarchy.
        stride: Passed on to `box_loss`.
        centres: Passed on to `box_loss`.
        images_seen: Passed on to `box_loss`.
        box_loss: `yolov2_loss`, or a function like it.
        log_probability: (tree, logits, one label) -> the label's log probability in each row.
        choose_by_parent: Whether to choose the prediction by the probability of the label's parent.
            A class without boxes has a low probability wherever its siblings were learnt, so its
            own probability tends to choose a prediction next to the object.
        label_weight: The weight of the chosen prediction's class loss.
        floor_weight: The weight of half the squared shortfall of its objectness.
        objectness_floor: The IoU that the paper assumes the chosen prediction to have.
    """
    log_prob = functools.partial(log_probability, tree)
    detection = box_loss(
        outputs,
        targets,
        anchors,
        stride=stride,
        centres=centres,
        images_seen=images_seen,
        class_loss=lambda logits, labels: -jax.vmap(log_prob)(logits, labels),
    )

    label_only, label = targets.image_label >= 0, jnp.maximum(targets.image_label, 0)
    flat = outputs.reshape(-1, outputs.shape[-1])
    logits = flat[:, 4].astype(jnp.float32)
    node = jnp.asarray(tree.parents)[label] if choose_by_parent else label
    score = jax.nn.log_sigmoid(logits) + (node >= 0) * log_prob(flat[:, 5:], jnp.maximum(node, 0))
    chosen = lax.stop_gradient(score).argmax()
    shortfall = jax.nn.relu(objectness_floor - jax.nn.sigmoid(logits[chosen]))
    label_terms = {
        "label_loss": -label_weight * log_prob(flat[chosen, 5:], label),
        "floor_loss": floor_weight / 2 * jnp.square(shortfall),
    }
    terms = {name: jnp.where(label_only, 0, term) for name, term in detection.terms.items()}
    terms |= {name: label_only * term for name, term in label_terms.items()}
    return detection._replace(terms=terms)
