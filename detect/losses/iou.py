"""A loss for YOLOv2's head from what was learnt after its paper."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from detect import ops
from detect.losses.entropy import cross_entropy
from detect.losses.reduction import weighted_sums
from detect.losses.yolov2 import covers_an_object
from detect.ops.matching import Match
from detect.structures import Loss, Targets


def iou_loss(
    outputs: Float[Array, "rows columns anchors 5+classes"],
    targets: Targets,
    anchors: Float[Array, "anchors 2"],
    *,
    stride: int = 32,
    centres: str = "sigmoid",
    images_seen: ArrayLike = jnp.inf,
    matcher: Callable[[Array, Array, Array], Match] = ops.match_nearest,
    box_weight: float = 2.0,
    object_weight: float = 5.0,
    noobject_weight: float = 1.0,
    ignore_iou: float = 0.6,
) -> Loss:
    """`yolov2_loss` with several slots for each object, whose boxes learn by their IoU.

    The count is the number of those slots. They lie in neighbouring cells, so the model should have
    `centres="anchor"`. Arguments that are not listed are as for `yolov2_loss`.

    Args:
        images_seen: It plays no part.
        matcher: (anchor boxes, boxes, mask) -> each slot's box, and whether it is positive.
        box_weight: On one minus the `distance_iou` of a positive slot's box.
    """
    targets = jax.tree.map(jnp.asarray, targets)

    def decoded(raw: Array) -> Float[Array, "slots 4"]:
        return ops.decode_yolov2(raw, anchors, stride=stride, centres=centres).reshape(-1, 4)

    raw = outputs[..., :4].astype(jnp.float32)
    slots = outputs.reshape(-1, outputs.shape[-1]).astype(jnp.float32)
    index, positive = matcher(decoded(jnp.zeros_like(raw)), targets.boxes, targets.mask)
    predicted, objectness = decoded(raw), jax.nn.sigmoid(slots[:, 4])
    boxes, fixed = targets.boxes[index], lax.stop_gradient(predicted)
    covers_one = covers_an_object(fixed, targets, ignore_iou)

    parts = {
        "box_loss": (box_weight, positive, 1 - ops.distance_iou(predicted, boxes)),
        "object_loss": (
            object_weight / 2,
            positive,
            jnp.square(objectness - ops.paired_iou(fixed, boxes)),
        ),
        "class_loss": (1.0, positive, cross_entropy(slots[:, 5:], targets.labels[index])),
        "noobject_loss": (noobject_weight / 2, ~positive & ~covers_one, jnp.square(objectness)),
    }
    return Loss(weighted_sums(parts), positive.sum(), {})
