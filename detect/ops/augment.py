"""Augmentation recipes, each a pure function of one example.

A recipe takes (key, example, size, dtype) and returns RGB from 0 to 255 at that size, with the
targets that remain. `dtype` is the precision of the resampling and of the result.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax, random
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from detect.errors import UserError, suggest
from detect.ops import windows
from detect.ops.colour import adjust_hsv
from detect.ops.resample import FILTERS, Filter, reframe, warp
from detect.structures import Example, Size, Targets

Pixels = Float[Array, "height width 3"]


def ssd_augment(
    key: PRNGKeyArray,
    example: Example,
    size: Size,
    dtype: DTypeLike = jnp.float32,
    *,
    brightness: float = 32.0,
    contrast: float = 0.5,
    saturation: float = 0.5,
    hue: float = 0.1,
    expand: float = 4.0,
    min_ious: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9),
    flip: float = 0.5,
    fill: Sequence[float] = (123.0, 117.0, 104.0),
    filters: Sequence[str] = ("linear", "area", "nearest", "cubic", "lanczos"),
) -> tuple[Pixels, Targets]:
    """Caffe SSD's augmentation: colour, expansion, a crop that overlaps an object, and a flip.

    An object stays if its centre does. Each change of colour happens half of the time.

    Args:
        key: The source of randomness.
        example: The picture and its targets.
        size: The (height, width) of the result.
        dtype: The precision of the resampling and of the result.
        brightness: The most that is added or taken away.
        contrast: The factor lies within this of 1.
        saturation: The factor lies within this of 1.
        hue: The largest turn, as a fraction of the circle.
        expand: The largest zoom out. 1 turns it off.
        min_ious: One crop sampler for each. None at all turns cropping off.
        flip: The probability of mirroring.
        fill: The colour around an expanded picture.
        filters: The resampling filters that one is drawn from.
    """
    expand_key, crop_key, flip_key, filter_key, colour_key = random.split(key, 5)
    window = windows.random_expansion(expand_key, expand)
    window = windows.random_iou_crop(crop_key, window, example.targets, min_ious)
    window = windows.random_flip(flip_key, window, flip)
    weigh = _random_filter(filter_key, filters)
    pixels, inside = warp(example.canvas, example.extent, window, size, weigh=weigh, dtype=dtype)

    coins, amounts = random.uniform(colour_key, (2, 5), minval=-1)
    shift, gain, vividness, turn, _ = (coins > 0) * amounts
    contrast_first = coins[4] > 0
    pixels = (pixels + shift * brightness).clip(0, 255)
    pixels = (pixels * jnp.where(contrast_first, 1 + gain * contrast, 1)).clip(0, 255)
    pixels = adjust_hsv(
        pixels,
        hue=turn * hue,
        saturation=1 + vividness * saturation,
        value=jnp.where(contrast_first, 1, 1 + gain * contrast),
    )
    pixels = jnp.where(inside, pixels, jnp.asarray(fill))
    return pixels.astype(dtype), reframe(example.targets, window, needs_centre=True)


def flip_augment(
    key: PRNGKeyArray,
    example: Example,
    size: Size,
    dtype: DTypeLike = jnp.float32,
    *,
    flip: float = 0.5,
) -> tuple[Pixels, Targets]:
    """The whole picture, stretched to `size` and mirrored with probability `flip`."""
    window = windows.random_flip(key, jnp.array([0.0, 0.0, 1.0, 1.0]), flip)
    pixels, _ = warp(example.canvas, example.extent, window, size, dtype=dtype)
    return pixels.astype(dtype), reframe(example.targets, window)


def _random_filter(key: PRNGKeyArray, names: Sequence[str]) -> Filter:
    for name in names:
        if name not in FILTERS:
            raise UserError(f"There is no filter called {name!r}. {suggest(name, FILTERS)}")
    choice = random.randint(key, (), 0, len(names))
    return lambda *args: lax.select_n(choice, *(FILTERS[name](*args) for name in names))
