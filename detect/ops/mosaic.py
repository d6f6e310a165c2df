"""Augmentation that keeps an image's shape and resolution: crops, alone or four in a mosaic."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import random
from jax.typing import DTypeLike
from jaxtyping import Array, PRNGKeyArray

from detect.errors import UserError
from detect.ops import windows
from detect.ops.augment import Pixels, jitter_colour
from detect.ops.boxes import area
from detect.ops.resample import reframe, warp
from detect.structures import Example, Size, Targets, as_size

GREY = 128.0
MIN_SIDE_PIXELS = 2


def crop_augment(
    key: PRNGKeyArray,
    example: Example,
    size: Size,
    dtype: DTypeLike = jnp.float32,
    *,
    image_size: int | Sequence[int] | None = None,
    num_images: int = 1,
    mosaic: float = 0.7,
    scales: Sequence[float] = (0.7, 1.3),
    stretch: float = 1.1,
    focus: float = 0.8,
    flip: float = 0.5,
    hue: float = 0.015,
    saturation: float = 1.3,
    exposure: float = 1.3,
    min_visible: float = 0.25,
) -> tuple[Pixels, Targets]:
    """Zooms an image at random, and crops it round one of its objects.

    Args:
        key: The PRNG key.
        example: The image and its targets. With several images, each array leads with their axis.
        size: The (height, width) of the result.
        dtype: The precision of the resampling and of the result.
        image_size: At a scale of 1 an image is as large as when it is letterboxed to this size,
            which is that of prediction. None is `size`.
        num_images: 1, or 4 for a mosaic (Bochkovskiy et al., 2020) with a crop in each corner.
        mosaic: The probability that four images make a mosaic. Otherwise the first stands alone.
        scales: The range of the zoom, which is uniform in its logarithm.
        stretch: The largest change of the aspect ratio, as a factor.
        focus: The probability that the crop holds a chosen object, and is not just anywhere.
        flip: The probability of a horizontal flip.
        hue: The largest shift, as a fraction of the hue circle.
        saturation: The largest factor, up or down.
        exposure: The largest factor, up or down.
        min_visible: A box is dropped if the crop shows less than this fraction of it.
    """
    if num_images not in (1, 4):
        raise UserError(f"crop_augment takes 1 image or 4, and num_images is {num_images}.")
    width_height = jnp.array(size[::-1])

    def crop(key: PRNGKeyArray, example: Example, region: Array) -> tuple[Pixels, Targets]:
        """Fills one region of the result. The pixels outside it are meaningless."""
        zoom_key, place_key, flip_key, colour_key = random.split(key, 4)
        fit = (jnp.array(as_size(image_size or size)) / example.extent).min()
        zoomed = example.extent[::-1] * fit * windows.random_scale(zoom_key, scales, stretch)
        span = (region[2:] - region[:2]) * width_height / zoomed
        part = windows.random_focus(place_key, span, example.targets, focus)
        window = windows.enclosing(windows.random_flip(flip_key, part, flip), region)

        pixels, inside = warp(example.canvas, example.extent, window, size, dtype=dtype)
        pixels = jitter_colour(colour_key, pixels, hue, saturation, exposure)
        boxes = reframe(example.targets, window).boxes
        boxes = boxes.clip(jnp.tile(region[:2], 2), jnp.tile(region[2:], 2))
        sides = (boxes[:, 2:] - boxes[:, :2]) * width_height
        visible = sides.prod(axis=1) >= min_visible * area(example.targets.boxes) * zoomed.prod()
        mask = example.targets.mask & visible & (sides.min(axis=1) >= MIN_SIDE_PIXELS)
        return jnp.where(inside, pixels, GREY), example.targets._replace(boxes=boxes, mask=mask)

    if num_images == 1:
        pixels, targets = crop(key, example, jnp.array([0.0, 0.0, 1.0, 1.0]))
        return pixels.astype(dtype), targets

    centre_key, coin_key, crop_key = random.split(key, 3)
    centre = random.uniform(centre_key, (2,), minval=0.25, maxval=0.75)
    centre = jnp.where(random.uniform(coin_key) < mosaic, centre, 1)
    column, row = jnp.round(centre * width_height)
    x, y = column / size[1], row / size[0]
    regions = jnp.array([[0, 0, x, y], [x, 0, 1, y], [0, y, x, 1], [x, y, 1, 1]])
    tiles, targets = jax.vmap(crop)(random.split(crop_key, 4), example, regions)
    is_left, is_top = jnp.arange(size[1])[:, None] < column, jnp.arange(size[0]) < row
    top, bottom = jnp.where(is_left, tiles[::2], tiles[1::2])
    boxes, labels, mask, image_labels = targets
    joined = Targets(boxes.reshape(-1, 4), labels.ravel(), mask.ravel(), image_labels[0])
    return jnp.where(is_top[:, None, None], top, bottom).astype(dtype), joined
