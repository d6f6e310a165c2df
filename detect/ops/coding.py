"""Encodes boxes as offsets from priors (Liu et al., 2016, equation 2), and decodes them."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

from detect.ops.boxes import to_centres, to_corners

VARIANCES = (0.1, 0.1, 0.2, 0.2)
MIN_SIDE = 1e-6
"""Sides of degenerate boxes and padding are raised to this, so that their logarithms are finite."""
MAX_EXPONENT = 10.0
"""A decoded side is at most exp(10) times its prior's, so that its area is finite."""


def encode(
    boxes: Float[Array, "... 4"],
    priors: Float[Array, "... 4"] | Float[Array, "... 8"],
    variances: Sequence[float] | None = None,
) -> Float[Array, "... 4"]:
    """Encodes boxes as (dcx / w, dcy / h, log width ratio, log height ratio) / variances.

    Boxes and priors are corners. `variances` defaults to the priors' last four columns if they
    have eight, and otherwise to (0.1, 0.1, 0.2, 0.2).
    """
    centre, size = _centre_and_size(boxes)
    prior_centre, prior_size = _centre_and_size(priors)
    offsets = [(centre - prior_centre) / prior_size, jnp.log(size / prior_size)]
    return jnp.concatenate(offsets, axis=-1) / _variances(priors, variances)


def decode(
    offsets: Float[Array, "... 4"],
    priors: Float[Array, "... 4"] | Float[Array, "... 8"],
    variances: Sequence[float] | None = None,
) -> Float[Array, "... 4"]:
    """Decodes offsets to corners. It is the inverse of `encode`."""
    shift, log_scale = jnp.split(jnp.asarray(offsets) * _variances(priors, variances), 2, axis=-1)
    centre, size = _centre_and_size(priors)
    box_size = size * jnp.exp(jnp.minimum(log_scale, MAX_EXPONENT))
    return to_corners(jnp.concatenate([centre + shift * size, box_size], axis=-1))


def _centre_and_size(boxes: Array) -> tuple[Array, Array]:
    centre, size = jnp.split(to_centres(jnp.asarray(boxes)[..., :4]), 2, axis=-1)
    return centre, jnp.maximum(size, MIN_SIDE)


def _variances(priors: Array, variances: Sequence[float] | None) -> Array:
    if variances is not None:
        return jnp.asarray(variances)
    priors = jnp.asarray(priors)
    return priors[..., 4:] if priors.shape[-1] == 8 else jnp.asarray(VARIANCES)
