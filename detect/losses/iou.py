"""A distance-IoU loss for YOLOv2's head, with several positive anchors per object."""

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
    class_loss: Callable[[Array, Array], Array] = cross_entropy,
) -> Loss:
    """Computes a variant of `yolov2_loss` with several anchors per object and an IoU box loss.

    The count is the number of positive anchors. They may be in neighbouring cells, so the model
    should have `centres="anchor"`. Arguments that are not listed are as for `yolov2_loss`.

    Args:
        images_seen: Unused.
        matcher: (anchor boxes, boxes, mask) -> each anchor's box index, and whether it is positive.
        box_weight: The weight of one minus the `distance_iou` of a positive anchor's box.
    """
    targets = jax.tree.map(jnp.asarray, targets)

    def decode(raw: Array) -> Float[Array, "predictions 4"]:
        return ops.decode_yolov2(raw, anchors, stride=stride, centres=centres).reshape(-1, 4)

    raw = outputs[..., :4].astype(jnp.float32)
    flat = outputs.reshape(-1, outputs.shape[-1]).astype(jnp.float32)
    index, positive = matcher(decode(jnp.zeros_like(raw)), targets.boxes, targets.mask)
    predicted, objectness = decode(raw), jax.nn.sigmoid(flat[:, 4])
    boxes, detached = targets.boxes[index], lax.stop_gradient(predicted)
    ignored = covers_an_object(detached, targets, ignore_iou)

    box_error = 1 - ops.distance_iou(predicted, boxes)
    object_error = jnp.square(objectness - ops.paired_iou(detached, boxes))
    parts = {
        "box_loss": (box_weight, positive, box_error),
        "object_loss": (object_weight / 2, positive, object_error),
        "class_loss": (1.0, positive, class_loss(flat[:, 5:], targets.labels[index])),
        "noobject_loss": (noobject_weight / 2, ~positive & ~ignored, jnp.square(objectness)),
    }
    return Loss(weighted_sums(parts), positive.sum(), {})
