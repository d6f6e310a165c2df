"""From the losses of pictures to the number that training minimises."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from detect.structures import Loss


def total(loss: Loss) -> Float[Array, ""]:
    """All terms of one picture or a batch, over the sum of the counts or 1 if that is more."""
    terms = jnp.stack([jnp.sum(term) for term in loss.terms.values()])
    return terms.sum() / jnp.maximum(jnp.sum(loss.count), 1)
