"""Cross-entropies, for the class terms of the losses."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int


def cross_entropy(
    logits: Float[Array, "... classes"], labels: Int[Array, "..."]
) -> Float[Array, "..."]:
    """Computes -log softmax(logits)[label]."""
    # Selecting by comparison keeps the gradient elementwise; a gather's would be a scatter.
    chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    return -jnp.where(chosen, jax.nn.log_softmax(logits), 0).sum(axis=-1)


def focal_loss(
    logits: Float[Array, "..."], labels: ArrayLike, *, alpha: float = 0.25, gamma: float = 2.0
) -> Float[Array, "..."]:
    """Computes the elementwise sigmoid focal loss (Lin et al., 2017) for labels of 0 or 1.

    It is -(1 - p)^gamma log p, where p is the label's probability, times `alpha` for a positive
    and 1 - `alpha` for a negative.
    """
    margin = jnp.where(labels, logits, -logits)
    focus = jnp.exp(gamma * jax.nn.log_sigmoid(-margin))
    return -jnp.where(labels, alpha, 1 - alpha) * focus * jax.nn.log_sigmoid(margin)


def quality_focal_loss(
    logits: Float[Array, "..."], quality: ArrayLike, *, beta: float = 2.0
) -> Float[Array, "..."]:
    """Computes the elementwise quality focal loss (Li et al., 2020) for targets from 0 to 1.

    It is the binary cross-entropy with `quality`, times |quality - sigmoid(logits)|^beta.
    """
    gap = jnp.abs(quality - jax.nn.sigmoid(logits))
    # For a beta under 1, the power's gradient at 0 would be infinite.
    return jnp.maximum(gap, 1e-12) ** beta * (jax.nn.softplus(logits) - quality * logits)
