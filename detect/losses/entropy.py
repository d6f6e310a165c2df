"""Softmax cross-entropy, for the class terms of the losses."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def cross_entropy(
    logits: Float[Array, "... classes"], labels: Int[Array, "..."]
) -> Float[Array, "..."]:
    """Computes -log softmax(logits)[label]."""
    # Selecting by comparison keeps the gradient elementwise; a gather's would be a scatter.
    chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    return -jnp.where(chosen, jax.nn.log_softmax(logits), 0).sum(axis=-1)
