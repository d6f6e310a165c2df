"""From the errors of slots and the losses of images to the number that training minimises."""

from collections.abc import Mapping

import jax.numpy as jnp
from jaxtyping import Array, Float

from detect.structures import Loss


def weighted_sums(parts: Mapping[str, tuple[float, Array, Array]]) -> dict[str, Array]:
    """The terms of a `Loss`, from each one's (weight, where it counts, errors)."""
    return {
        name: weight * jnp.where(where, errors, 0).sum()
        for name, (weight, where, errors) in parts.items()
    }


def total(loss: Loss) -> Float[Array, ""]:
    """All terms of one image or a batch, over the sum of the counts or 1 if that is more."""
    terms = jnp.stack([jnp.sum(term) for term in loss.terms.values()])
    return terms.sum() / jnp.maximum(jnp.sum(loss.count), 1)
