"""Schedules: (step, steps) -> a factor on the learning rate.

Every point in time is a fraction of the run, so a schedule follows `train.steps`.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array


def _warm_up(step: Array, length: float, power: float = 1.0, start: float = 0.0) -> Array:
    return start + (1 - start) * jnp.minimum((step + 1) / max(length, 1), 1) ** power


def cosine(step: Array, steps: int, *, warmup: float = 0.1, final: float = 0.0) -> Array:
    """A linear rise over the first `warmup` of the run, then half a cosine down to `final`."""
    progress = jnp.clip((step - warmup * steps) / max((1 - warmup) * steps, 1), 0, 1)
    decay = final + (1 - final) * (1 + jnp.cos(jnp.pi * progress)) / 2
    return _warm_up(step, warmup * steps) * decay


def piecewise(
    step: Array,
    steps: int,
    *,
    boundaries: Sequence[float] = (),
    factors: Sequence[float] = (),
    warmup: float = 0.0,
    warmup_power: float = 1.0,
    warmup_start: float = 0.0,
) -> Array:
    """A rise from `warmup_start`, then each of `factors` multiplies in from its boundary on."""
    scale = _warm_up(step, warmup * steps, warmup_power, warmup_start)
    for boundary, factor in zip(boundaries, factors, strict=True):
        scale *= jnp.where(step >= round(boundary * steps), factor, 1)
    return scale


def polynomial(step: Array, steps: int, *, power: float = 4.0, warmup: float = 0.0) -> Array:
    """darknet's poly policy, (1 - step / steps) ** power, after a rise of the same power."""
    return _warm_up(step, warmup * steps, power) * jnp.maximum(1 - step / steps, 0) ** power
