"""YOLOv1's sum-of-squares loss (Redmon et al., 2016, equation 3)."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from detect.ops import assign_yolov1, decode_yolov1, paired_iou, to_centres
from detect.structures import Loss, Targets

Outputs = tuple[
    Float[Array, "rows columns classes"],
    Float[Array, "rows columns boxes"],
    Float[Array, "rows columns boxes 4"],
]


def yolov1_loss(
    outputs: Outputs,
    targets: Targets,
    *,
    coord_weight: float = 5.0,
    object_weight: float = 1.0,
    noobject_weight: float = 0.5,
    class_weight: float = 1.0,
    share_ties: bool = False,
    iou_gradient: bool = False,
    rescore: bool = True,
) -> Loss:
    """Sums the squared errors of responsible boxes, all confidences and occupied cells' classes.

    The defaults are the paper's. darknet halves all four weights. yolo_tensorflow's are 5, 1, 1
    and 2, with `share_ties` and `iou_gradient`.

    Args:
        outputs: Each cell's class values, its boxes' confidences, and its raw boxes.
        targets: The image's ground truth. The first box in a cell wins.
        coord_weight: The weight of the responsible box's (x, y, sqrt(w), sqrt(h)).
        object_weight: The weight of its confidence.
        noobject_weight: The weight of every other confidence.
        class_weight: The weight of the class values of an occupied cell.
        share_ties: Whether all of a cell's boxes with the best IoU are responsible. Otherwise the
            first is, or the nearest in (x, y, w, h) if none overlaps the object.
        iou_gradient: Whether the confidence's target passes a gradient to the box.
        rescore: Whether that target is the IoU, rather than 1.
    """
    classes, confidences, raw = outputs
    rows, columns, boxes_per_cell = confidences.shape
    assigned = assign_yolov1(targets.boxes, targets.mask, (rows, columns))

    def on_grid(values: Array) -> Array:
        grid = jnp.zeros_like(values, shape=(rows, columns, *values.shape[1:]))
        row = jnp.where(assigned.mask, assigned.row, rows)
        return grid.at[row, assigned.column].set(values, mode="drop")

    occupied, true_boxes = on_grid(assigned.mask)[..., None], on_grid(targets.boxes)[:, :, None]
    predicted = decode_yolov1(raw)
    overlap = paired_iou(predicted, true_boxes)
    if share_ties:
        best = overlap >= overlap.max(axis=-1, keepdims=True)
    else:
        distance = jnp.square(to_centres(predicted) - to_centres(true_boxes)).sum(axis=-1)
        quality = jnp.where(overlap.max(axis=-1, keepdims=True) > 0, overlap, -distance)
        best = quality.argmax(axis=-1, keepdims=True) == jnp.arange(boxes_per_cell)
    responsible = occupied & best

    target_confidence: Array | int = 1
    if rescore:
        target_confidence = overlap if iou_gradient else lax.stop_gradient(overlap)
    box_error = responsible[..., None] * (raw - on_grid(assigned.target)[:, :, None])
    one_hot = jax.nn.one_hot(on_grid(targets.labels), classes.shape[-1])
    errors = {
        "coord_loss": (coord_weight, box_error),
        "object_loss": (object_weight, responsible * (confidences - target_confidence)),
        "noobject_loss": (noobject_weight, ~responsible * confidences),
        "class_loss": (class_weight, occupied * (classes - one_hot)),
    }
    terms = {name: weight * jnp.square(error).sum() for name, (weight, error) in errors.items()}
    deltas = {f"boxes_delta_{name}": box_error[..., field] for field, name in enumerate("xywh")}
    return Loss(terms, jnp.ones(()), deltas | {"iou": overlap})
