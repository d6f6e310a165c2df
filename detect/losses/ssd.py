"""SSD's multibox loss (Liu et al., 2016, equations 1 to 3)."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from detect.losses.entropy import cross_entropy
from detect.ops import encode, match_bipartite, mine_hard_negatives
from detect.ops.matching import Match
from detect.structures import Loss, Targets


def ssd_loss(
    outputs: tuple[Float[Array, "priors 4"], Float[Array, "priors classes+1"]],
    targets: Targets,
    priors: Float[Array, "priors 8"],
    *,
    matcher: Callable[[Array, Array, Array], Match] = match_bipartite,
    negatives_per_positive: float = 3.0,
    background_negatives: int = 16,
    box_weight: float = 1.0,
) -> Loss:
    """Computes smooth L1 on the positives' offsets, and cross-entropy on them and mined negatives.

    The count is the number of positives, so `total` divides by those of the whole batch.

    Args:
        outputs: Each prior's offsets, and its logits with the background first.
        targets: The image's ground truth.
        priors: As `prior_box` makes them, or only corners, for the default variances.
        matcher: (priors, boxes, mask) -> each prior's box index, and whether it is positive.
        negatives_per_positive: The ratio of mined hard negatives to positives.
        background_negatives: How many are mined in an image with no positives. The paper uses 0,
            and so learns nothing from such an image.
        box_weight: The paper's alpha.
    """
    offsets, logits = outputs
    index, positive = matcher(priors[:, :4], targets.boxes, targets.mask)

    error = jnp.abs(offsets - encode(targets.boxes[index], priors))
    smooth_l1 = jnp.where(error < 1, error**2 / 2, error - 0.5).sum(axis=-1)

    entropy = cross_entropy(logits, jnp.where(positive, targets.labels[index] + 1, 0))
    negative = mine_hard_negatives(
        entropy,
        positive,
        negatives_per_positive=negatives_per_positive,
        at_least=jnp.where(positive.any(), 0, background_negatives),
    )
    terms = {
        "box_loss": box_weight * jnp.where(positive, smooth_l1, 0).sum(),
        "class_loss": jnp.where(positive | negative, entropy, 0).sum(),
    }
    return Loss(terms, positive.sum(), {})
