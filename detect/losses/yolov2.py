"""YOLOv2's region loss, whose gradients are those that darknet's region layer hard-codes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from detect import ops
from detect.losses.entropy import cross_entropy
from detect.losses.reduction import weighted_sums
from detect.ops.grids import centre_outputs
from detect.structures import Loss, Targets


def yolov2_loss(
    outputs: Float[Array, "rows columns anchors 5+classes"],
    targets: Targets,
    anchors: Float[Array, "anchors 2"],
    *,
    stride: int = 32,
    centres: str = "sigmoid",
    images_seen: ArrayLike = jnp.inf,
    class_loss: Callable[[Array, Array], Array] = cross_entropy,
    coord_weight: float = 1.0,
    object_weight: float = 5.0,
    noobject_weight: float = 1.0,
    class_weight: float = 1.0,
    prior_weight: float = 0.01,
    prior_images: int = 12_800,
    ignore_iou: float = 0.6,
    rescore: bool = True,
    bias_match: bool = True,
    favour_small: bool = True,
) -> Loss:
    """Computes half the squared errors of boxes and objectness, and cross-entropy of classes.

    Args:
        outputs: Each anchor's tx, ty, tw, th, objectness logit and class logits.
        targets: The image's ground truth. The last box assigned to an anchor wins.
        anchors: (width, height) in input pixels.
        stride: Input pixels per cell.
        centres: As for `ops.decode_yolov2`.
        images_seen: The number of images trained on so far.
        class_loss: (logits, labels) -> the loss of each object.
        coord_weight: The weight of an assigned anchor's box error.
        object_weight: The weight of its objectness error.
        noobject_weight: The weight of the other anchors' objectness.
        class_weight: The weight of an assigned anchor's class loss.
        prior_weight: The weight of the term that pulls unassigned predictions to their anchors.
        prior_images: That term applies until this many images have been seen.
        ignore_iou: A prediction whose IoU with an object is above this has no no-object term.
        rescore: Whether the objectness target is the predicted box's IoU, rather than 1.
        bias_match: Whether boxes are assigned by the anchors' shapes, rather than predicted ones.
        favour_small: Whether a box's error is weighted by 2 minus its area.
    """
    rows, columns = outputs.shape[:2]
    geometry = outputs[..., :5].astype(jnp.float32)
    raw, objectness = geometry[..., :4], jax.nn.sigmoid(geometry[..., 4])
    fields = centre_outputs(raw, centres)
    predicted = ops.decode_yolov2(lax.stop_gradient(raw), anchors, stride=stride, centres=centres)
    row, column, anchor, target, mask = ops.assign_yolov2(
        targets.boxes,
        targets.mask,
        (rows, columns),
        anchors,
        stride=stride,
        centres=centres,
        predicted=None if bias_match else predicted,
    )
    index = row, column, anchor
    unassigned = jnp.ones(objectness.shape, bool).at[index].min(~mask)

    box_error = jnp.square(fields[index] - target).sum(axis=-1)
    box_error *= 2 - ops.area(targets.boxes) if favour_small else 1
    object_target = ops.paired_iou(predicted[index], targets.boxes) if rescore else 1
    # Only the assigned anchors' logits are read, which matters when there are 9,000 classes.
    class_error = class_loss(outputs[index][:, 5:].astype(jnp.float32), targets.labels)
    ignored = covers_an_object(predicted, targets, ignore_iou)
    prior_error = jnp.square(fields - centre_outputs(jnp.zeros(4), centres)).sum(axis=-1)

    parts = {
        "coord_loss": (coord_weight / 2, mask, box_error),
        "object_loss": (object_weight / 2, mask, jnp.square(objectness[index] - object_target)),
        "class_loss": (class_weight, mask, class_error),
        "noobject_loss": (noobject_weight / 2, unassigned & ~ignored, jnp.square(objectness)),
        "prior_loss": (
            prior_weight / 2,
            unassigned & jnp.less(images_seen, prior_images),
            prior_error,
        ),
    }
    return Loss(weighted_sums(parts), jnp.ones(()), {})


def covers_an_object(
    boxes: Float[Array, "*predictions 4"], targets: Targets, threshold: float
) -> Bool[Array, "*predictions"]:
    """Whether each predicted box has IoU above `threshold` with an object, so is not background."""
    return (targets.mask & (ops.iou(boxes, targets.boxes) > threshold)).any(axis=-1)
