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
    """`box_loss` under the tree for an image with boxes, and two terms for one with only a label.

    In the latter, the slot with the highest objectness times probability of the label learns the
    label's path, and an objectness of at least `objectness_floor`. No other slot, and no box,
    learns anything from it.

    Args:
        outputs: Each slot's tx, ty, tw, th, objectness logit and node logits.
        targets: Labels are nodes, and may be inner ones.
        anchors: (width, height) in input pixels.
        tree: The classes' hierarchy.
        stride: Passed on to `box_loss`.
        centres: Passed on to `box_loss`.
        images_seen: Passed on to `box_loss`.
        box_loss: `yolov2_loss`, or a function like it.
        log_probability: (tree, logits, one label) -> the label's log probability in each row.
        choose_by_parent: Whether the slot is chosen by the probability of the label's parent. A
            class that has no boxes is unlikely wherever its siblings were learnt, so by its own
            probability it tends to settle on a slot beside the object.
        label_weight: On the chosen slot's class loss.
        floor_weight: On half the square of its objectness's shortfall.
        objectness_floor: The IoU that the paper assumes the chosen slot to have.
    """
    of_label = functools.partial(log_probability, tree)
    boxed = box_loss(
        outputs,
        targets,
        anchors,
        stride=stride,
        centres=centres,
        images_seen=images_seen,
        class_loss=lambda logits, labels: -jax.vmap(of_label)(logits, labels),
    )

    label_only, label = targets.image_label >= 0, jnp.maximum(targets.image_label, 0)
    slots = outputs.reshape(-1, outputs.shape[-1])
    logits = slots[:, 4].astype(jnp.float32)
    guide = jnp.asarray(tree.parents)[label] if choose_by_parent else label
    merit = jax.nn.log_sigmoid(logits) + (guide >= 0) * of_label(
        slots[:, 5:], jnp.maximum(guide, 0)
    )
    chosen = lax.stop_gradient(merit).argmax()
    shortfall = jax.nn.relu(objectness_floor - jax.nn.sigmoid(logits[chosen]))
    unboxed = {
        "label_loss": -label_weight * of_label(slots[chosen, 5:], label),
        "floor_loss": floor_weight / 2 * jnp.square(shortfall),
    }
    terms = {name: jnp.where(label_only, 0, term) for name, term in boxed.terms.items()}
    return boxed._replace(terms=terms | {name: label_only * term for name, term in unboxed.items()})
