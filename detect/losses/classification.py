"""The loss of a classifier."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from detect.losses.entropy import cross_entropy
from detect.ops import WordTree, path_log_probability
from detect.structures import Loss, Targets


def classification_loss(
    logits: Float[Array, " classes"], targets: Targets, tree: WordTree | None = None
) -> Loss:
    """Computes softmax cross-entropy with the image label, along its path if there is a tree."""
    label = targets.image_label
    loss = -path_log_probability(tree, logits, label) if tree else cross_entropy(logits, label)
    return Loss({"class_loss": loss}, jnp.ones(()), {})
