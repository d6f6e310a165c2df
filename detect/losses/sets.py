"""The set prediction loss of DETR (Carion et al., 2020), with OWL-ViT's focal class term."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from detect import ops
from detect.losses.entropy import focal_loss
from detect.structures import Loss, Targets


def set_loss(
    outputs: tuple[Float[Array, "predictions classes"], Float[Array, "predictions 4"]],
    targets: Targets,
    *,
    alpha: float = 0.3,
    gamma: float = 2.0,
    l1_weight: float = 1.0,
    giou_weight: float = 1.0,
) -> Loss:
    """Gives each object one prediction, so that the loss is least, and computes that loss.

    The other predictions are background. The count is the number of objects.

    Args:
        outputs: One image's class logits and boxes.
        targets: Its ground truth.
        alpha: The focal loss's weight on positives. Negatives have the rest of 1.
        gamma: Its exponent.
        l1_weight: The weight of the distance between centres and between sizes.
        giou_weight: The weight of one minus the generalised IoU.
    """
    logits, boxes = map(jnp.asarray, outputs)
    negative, positive = (focal_loss(logits, label, alpha=alpha, gamma=gamma) for label in (0, 1))
    distances = ops.to_centres(boxes)[:, None] - ops.to_centres(targets.boxes)
    costs = {  # What each pair of a prediction and an object would add.
        "class_loss": (positive - negative)[:, targets.labels],
        "l1_loss": l1_weight * jnp.abs(distances).sum(axis=-1),
        "giou_loss": giou_weight * (1 - ops.generalised_iou(boxes[:, None], targets.boxes)),
    }
    total = lax.stop_gradient(jnp.asarray(sum(costs.values())))
    index, is_matched = ops.match_hungarian(total, targets.mask)
    pairs = is_matched[:, None] * jax.nn.one_hot(index, len(targets.mask))
    terms = {name: (pairs * cost).sum() for name, cost in costs.items()}
    terms["class_loss"] += negative.sum()
    return Loss(terms, pairs.sum(), {})
