"""The loss of the anchor-free family, in which a score learns to be its box's quality."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from detect import ops
from detect.losses.entropy import cross_entropy
from detect.structures import Loss, Targets

Outputs = tuple[
    Float[Array, "cells classes"],
    Float[Array, "cells 4 bins"],
    Int[Array, " k"],
    Float[Array, "k 4"],
]
"""Class logits, the logits of each side's distance, the best cells, and their refined boxes."""


def aligned_loss(
    outputs: Outputs,
    targets: Targets,
    cells: Float[Array, "cells 4"],
    *,
    matcher: Callable[..., tuple[Array, Array]] = ops.match_task_aligned,
    box_weight: float = 5.0,
    side_weight: float = 1.0,
    softmax_weight: float = 2.0,
    refine_iou: float = 0.5,
    refine_limit: float = 4.0,
) -> Loss:
    """Computes the class, softmax, box, side and refining losses of one image.

    Each cell's class target is its quality from the matcher, under binary cross-entropy. The
    softmax, box and side terms are weighted by that quality, and the count is its sum.

    Args:
        outputs: One image's.
        targets: Its ground truth.
        cells: From `ops.grid_cells`.
        matcher: (cells, predicted boxes, scores, targets) -> each cell's box index and quality.
        box_weight: The weight of one minus the generalised IoU, of first and of refined boxes.
        side_weight: The weight of the distribution focal loss (Li et al., 2020): each side's
            cross-entropy with its true distance, averaged over the four.
        softmax_weight: The weight of a positive cell's cross-entropy among the classes. It does
            not depend on the score's level, so similar classes are told apart from the start.
        refine_iou: A refined box learns the object that its first box overlaps most, if by more
            than this. Its weight is that IoU.
        refine_limit: The weights of one object's refined boxes are scaled down to this sum.
    """
    targets = jax.tree.map(jnp.asarray, targets)
    logits, sides, best_cells, refined = outputs
    predicted = ops.decode_distances(ops.expected_distances(sides), cells)
    detached = lax.stop_gradient(predicted)
    index, quality = matcher(cells, detached, jax.nn.sigmoid(lax.stop_gradient(logits)), targets)
    boxes, labels = targets.boxes[index], targets.labels[index]

    wanted = quality[:, None] * (labels[:, None] == jnp.arange(logits.shape[1]))
    distribution = ops.two_hot(ops.encode_distances(boxes, cells), sides.shape[-1])
    side_error = -(distribution * jax.nn.log_softmax(sides)).sum(axis=-1).mean(axis=-1)

    overlap = jnp.where(targets.mask, ops.iou(detached[best_cells], targets.boxes), 0)
    nearest, weight = overlap.argmax(axis=1), overlap.max(axis=1)
    weight = jnp.where(weight > refine_iou, weight, 0)
    total_of_object = ((nearest[:, None] == nearest) * weight).sum(axis=1)
    weight *= refine_limit / jnp.maximum(total_of_object, refine_limit)
    refine_error = 1 - ops.generalised_iou(refined, targets.boxes[nearest])

    terms = {
        "class_loss": (jax.nn.softplus(logits) - wanted * logits).sum(),
        "softmax_loss": softmax_weight * (quality * cross_entropy(logits, labels)).sum(),
        "box_loss": box_weight * (quality * (1 - ops.generalised_iou(predicted, boxes))).sum(),
        "side_loss": side_weight * (quality * side_error).sum(),
        "refine_loss": box_weight * (weight * refine_error).sum(),
    }
    return Loss(terms, quality.sum(), {})
