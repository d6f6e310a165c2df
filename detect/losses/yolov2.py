"""YOLOv2's region loss: the sum whose gradients darknet's region layer writes out."""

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
    """Half squared errors of boxes and objectness, and cross-entropy of classes.

    Args:
        outputs: Each slot's tx, ty, tw, th, objectness logit and class logits.
        targets: The image's objects. The last to want a slot gets it.
        anchors: (width, height) in input pixels.
        stride: Input pixels for each cell.
        centres: As for `ops.decode_yolov2`.
        images_seen: How far training has come.
        class_loss: (logits, labels) -> the loss of each object.
        coord_weight: On an assigned slot's box.
        object_weight: On its objectness.
        noobject_weight: On the objectness of the other slots.
        class_weight: On an assigned slot's class.
        prior_weight: On the other slots' distance from their anchors, early in training.
        prior_images: The prior applies until this many images have been seen.
        ignore_iou: A slot whose box overlaps an object by more has no no-object term.
        rescore: Whether the objectness should be the IoU of the slot's box, rather than 1.
        bias_match: Whether the anchors' shapes choose a slot, rather than the predicted ones.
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
    slot = row, column, anchor
    unassigned = jnp.ones(objectness.shape, bool).at[slot].min(~mask)

    box_error = jnp.square(fields[slot] - target).sum(axis=-1)
    box_error *= 2 - ops.area(targets.boxes) if favour_small else 1
    wanted = ops.paired_iou(predicted[slot], targets.boxes) if rescore else 1
    # Only the assigned slots' logits are read, which matters when there are 9,000 classes.
    class_error = class_loss(outputs[slot][:, 5:].astype(jnp.float32), targets.labels)
    covers_one = covers_an_object(predicted, targets, ignore_iou)
    prior_error = jnp.square(fields - centre_outputs(jnp.zeros(4), centres)).sum(axis=-1)

    parts = {
        "coord_loss": (coord_weight / 2, mask, box_error),
        "object_loss": (object_weight / 2, mask, jnp.square(objectness[slot] - wanted)),
        "class_loss": (class_weight, mask, class_error),
        "noobject_loss": (noobject_weight / 2, unassigned & ~covers_one, jnp.square(objectness)),
        "prior_loss": (
            prior_weight / 2,
            unassigned & jnp.less(images_seen, prior_images),
            prior_error,
        ),
    }
    return Loss(weighted_sums(parts), jnp.ones(()), {})


def covers_an_object(
    boxes: Float[Array, "*slots 4"], targets: Targets, threshold: float
) -> Bool[Array, "*slots"]:
    """Whether a predicted box overlaps some object by more, and so is no sure background."""
    return (targets.mask & (ops.iou(boxes, targets.boxes) > threshold)).any(axis=-1)
