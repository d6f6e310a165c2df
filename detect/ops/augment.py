"""Augmentation recipes, each a pure function of one example.

A recipe takes (key, example, size, dtype) and returns an RGB image from 0 to 255 at that size, and
the remaining targets. `dtype` is the precision of the resampling and of the result.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax, random
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from detect.errors import UserError, suggest
from detect.ops import windows
from detect.ops.colour import adjust_hsv
from detect.ops.resample import FILTERS, Filter, reframe, rotate, warp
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
    """Applies Caffe SSD's augmentation: colour jitter, zoom out, an IoU crop and a flip.

    A box is kept if its centre is inside the crop. Each colour change has probability 0.5.

    Args:
        key: The PRNG key.
        example: The image and its targets.
        size: The (height, width) of the result.
        dtype: The precision of the resampling and of the result.
        brightness: The largest shift, up or down.
        contrast: The factor is drawn from 1 - contrast to 1 + contrast.
        saturation: The factor is drawn from 1 - saturation to 1 + saturation.
        hue: The largest shift, as a fraction of the hue circle.
        expand: The largest zoom out. 1 turns it off.
        min_ious: The minimum IoU of each crop sampler. An empty list turns cropping off.
        flip: The probability of a horizontal flip.
        fill: The colour around an expanded image.
        filters: The resampling filters, of which one is chosen at random.
    """
    expand_key, crop_key, flip_key, filter_key, colour_key = random.split(key, 5)
    window = windows.random_expansion(expand_key, expand)
    window = windows.random_iou_crop(crop_key, window, example.targets, min_ious)
    window = windows.random_flip(flip_key, window, flip)
    weigh = _random_filter(filter_key, filters)
    pixels, inside = warp(example.canvas, example.extent, window, size, weigh=weigh, dtype=dtype)

    coins, amounts = random.uniform(colour_key, (2, 5), minval=-1)
    d_brightness, d_contrast, d_saturation, d_hue, _ = (coins > 0) * amounts
    contrast_first = coins[4] > 0
    pixels = (pixels + d_brightness * brightness).clip(0, 255)
    pixels = (pixels * jnp.where(contrast_first, 1 + d_contrast * contrast, 1)).clip(0, 255)
    pixels = adjust_hsv(
        pixels,
        hue=d_hue * hue,
        saturation=1 + d_saturation * saturation,
        value=jnp.where(contrast_first, 1, 1 + d_contrast * contrast),
    )
    pixels = jnp.where(inside, pixels, jnp.asarray(fill))
    return pixels.astype(dtype), reframe(example.targets, window, needs_centre=True)


def darknet_augment(
    key: PRNGKeyArray,
    example: Example,
    size: Size,
    dtype: DTypeLike = jnp.float32,
    *,
    letterbox: bool = False,
    jitter: float = 0.2,
    scales: Sequence[float] = (1.0, 1.0),
    hue: float = 0.1,
    saturation: float = 1.5,
    exposure: float = 1.5,
    flip: float = 0.5,
    smallest_side: float = 0.001,
) -> tuple[Pixels, Targets]:
    """Applies darknet's detection augmentation. It shuffles the boxes, so any may win an anchor.

    Args:
        key: The PRNG key.
        example: The image and its targets.
        size: The (height, width) of the result.
        dtype: The precision of the resampling and of the result.
        letterbox: Whether the image is padded with grey, as in darknet since 2017. Otherwise its
            edges move and it is stretched, as in the papers, with its border repeated outwards.
        jitter: How far each edge moves, or each side is stretched, as a fraction.
        scales: With `letterbox`, the range of the image's size over the input's.
        hue: The largest shift, as a fraction of the hue circle.
        saturation: The largest factor, up or down.
        exposure: The largest factor, up or down.
        flip: The probability of a horizontal flip.
        smallest_side: Boxes with a side of no more than this fraction are dropped.
    """
    window_key, flip_key, colour_key, order_key = random.split(key, 4)
    if letterbox:
        window = windows.random_letterbox(window_key, _aspect(example, size), jitter, scales)
    else:
        window = windows.random_jitter(window_key, jitter)
    window = windows.random_flip(flip_key, window, flip)
    pixels, inside = warp(example.canvas, example.extent, window, size, dtype=dtype)
    if letterbox:
        pixels = jnp.where(inside, pixels, 127.5)
    pixels = jitter_colour(colour_key, pixels, hue, saturation, exposure)

    boxes, labels, mask, image_label = reframe(example.targets, window, smallest_side=smallest_side)
    order = random.uniform(order_key, mask.shape).argsort()
    return pixels.astype(dtype), Targets(boxes[order], labels[order], mask[order], image_label)


def classifier_augment(
    key: PRNGKeyArray,
    example: Example,
    size: Size,
    dtype: DTypeLike = jnp.float32,
    *,
    scales: Sequence[float] = (128 / 224, 2.0),
    aspect: float = 4 / 3,
    degrees: float = 7.0,
    hue: float = 0.1,
    saturation: float = 4 / 3,
    exposure: float = 4 / 3,
    flip: float = 0.5,
) -> tuple[Pixels, Targets]:
    """Applies darknet's classification augmentation: a random crop, a rotation and colour jitter.

    `scales` is the range of the image's short side over the input's, `aspect` the largest stretch
    and `degrees` the largest rotation. The rest is as for `darknet_augment`. All boxes are masked.
    """
    aspect_key, window_key, flip_key, angle_key, colour_key = random.split(key, 5)
    stretched = _aspect(example, size) * _random_factor(aspect_key, aspect)
    window = windows.random_flip(flip_key, windows.random_zoom(window_key, stretched, scales), flip)
    # The margin fills the corners after the rotation.
    margin = math.ceil(max(size) * math.sin(math.radians(min(degrees, 45))) / 2)
    growth = (window[2:] - window[:2]) * margin / jnp.array(size[::-1])
    padded_window = window + jnp.hstack([-growth, growth])
    padded_size = size[0] + 2 * margin, size[1] + 2 * margin
    pixels, inside = warp(example.canvas, example.extent, padded_window, padded_size, dtype=dtype)
    pixels = jnp.where(inside, pixels, 0)
    if degrees:
        pixels = rotate(pixels, random.uniform(angle_key, minval=-degrees, maxval=degrees), size)
    pixels = jitter_colour(colour_key, pixels, hue, saturation, exposure)
    return pixels.astype(dtype), example.targets._replace(mask=jnp.zeros_like(example.targets.mask))


def flip_augment(
    key: PRNGKeyArray,
    example: Example,
    size: Size,
    dtype: DTypeLike = jnp.float32,
    *,
    flip: float = 0.5,
) -> tuple[Pixels, Targets]:
    """Stretches the whole image to `size`, and flips it horizontally with probability `flip`."""
    window = windows.random_flip(key, jnp.array([0.0, 0.0, 1.0, 1.0]), flip)
    pixels, _ = warp(example.canvas, example.extent, window, size, dtype=dtype)
    return pixels.astype(dtype), reframe(example.targets, window)


def _random_filter(key: PRNGKeyArray, names: Sequence[str]) -> Filter:
    for name in names:
        if name not in FILTERS:
            raise UserError(f"There is no filter called {name!r}. {suggest(name, FILTERS)}")
    choice = random.randint(key, (), 0, len(names))
    return lambda *args: lax.select_n(choice, *(FILTERS[name](*args) for name in names))


def _aspect(example: Example, size: Size) -> Array:
    return example.extent[1] / example.extent[0] * size[0] / size[1]


def _random_factor(key: PRNGKeyArray, largest: float) -> Array:
    """Draws a number between 1 and `largest`, and returns it or its reciprocal with equal odds."""
    amount, coin = random.uniform(key, (2,))
    factor = 1 + amount * (largest - 1)
    return jnp.where(coin < 0.5, factor, 1 / factor)


def jitter_colour(
    key: PRNGKeyArray, pixels: Pixels, hue: float, saturation: float, exposure: float
) -> Pixels:
    """Shifts the hue, and scales saturation and exposure up or down, as darknet does."""
    hue_key, saturation_key, exposure_key = random.split(key, 3)
    return adjust_hsv(
        pixels,
        hue=random.uniform(hue_key, minval=-hue, maxval=hue),
        saturation=_random_factor(saturation_key, saturation),
        value=_random_factor(exposure_key, exposure),
    )
