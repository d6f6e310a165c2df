"""Reduces errors to loss terms, and loss terms to the scalar that training minimises."""

from collections.abc import Mapping

import jax.numpy as jnp
from jaxtyping import Array, Float

from detect.structures import Loss


def weighted_sums(parts: Mapping[str, tuple[float, Array, Array]]) -> dict[str, Array]:
    """Returns the terms of a `Loss`, given each term's (weight, mask, errors)."""
    return {
        name: weight * jnp.where(mask, errors, 0).sum()
        for name, (weight, mask, errors) in parts.items()
    }


def total(loss: Loss) -> Float[Array, ""]:
    """Sums all terms of one image or a batch, and divides by the total count (at least 1)."""
    terms = jnp.stack([jnp.sum(term) for term in loss.terms.values()])
    return terms.sum() / jnp.maximum(jnp.sum(loss.count), 1)
