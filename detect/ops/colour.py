"""Colour adjustments, on RGB from 0 to 255."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float


def adjust_hsv(
    pixels: Float[Array, "... 3"],
    *,
    hue: ArrayLike = 0.0,
    saturation: ArrayLike = 1.0,
    value: ArrayLike = 1.0,
) -> Float[Array, "... 3"]:
    """Shifts the hue by a fraction of the hue circle, and scales saturation and value.

    Saturation is clipped at 1 and each channel at 255.
    """
    red, green, blue = jnp.split(pixels, 3, axis=-1)
    top = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = top - jnp.minimum(jnp.minimum(red, green), blue)
    delta = jnp.where(top == red, green - blue, jnp.where(top == green, blue - red, red - green))
    nearest_primary = jnp.where(top == red, 0, jnp.where(top == green, 2, 4))
    sixths = nearest_primary + delta / jnp.maximum(chroma, 1e-6) + 6 * hue
    # Each channel's distance below the largest one is a trapezoid function of the hue.
    phase = (sixths + jnp.array([5.0, 3.0, 1.0])) / 6
    phase = 6 * (phase - jnp.floor(phase))
    drop = jnp.minimum(chroma * saturation, top) * jnp.minimum(phase, 4 - phase).clip(0, 1)
    return jnp.minimum((top - drop) * value, 255)
