"""Random windows onto an image: the geometric half of each augmentation. See `warp`."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import random
from jaxtyping import Array, Float, PRNGKeyArray

from detect.ops.boxes import iou
from detect.structures import Targets

Window = Float[Array, "4"]

CROP_TRIALS = 50


def place(size: Float[Array, "... 2"], where: Float[Array, "... 2"]) -> Float[Array, "... 4"]:
    """A window of a (width, height) that slides with `where`, from 0 to 1, from edge to edge."""
    origin = where * (1 - size)
    return jnp.concatenate([origin, origin + size], axis=-1)


def random_flip(key: PRNGKeyArray, window: Window, probability: float) -> Window:
    """The window, perhaps mirrored."""
    return jnp.where(random.uniform(key) < probability, window[jnp.array([2, 1, 0, 3])], window)


def random_expansion(key: PRNGKeyArray, largest: float) -> Window:
    """Half of the time, a window up to `largest` times the image that contains it."""
    draws = random.uniform(key, (4,))
    ratio = jnp.where(draws[0] < 0.5, 1 + (largest - 1) * draws[1], 1)
    return place(jnp.full(2, ratio), draws[2:])


def random_iou_crop(
    key: PRNGKeyArray, frame: Window, targets: Targets, min_ious: Sequence[float]
) -> Window:
    """SSD's crop of `frame`.

    For each of `min_ious`, a sampler offers the first of 50 random crops that has that IoU with
    some object, if there is one. The whole frame is on offer too, and one offer is drawn.
    """
    samplers = len(min_ious)
    if not samplers:
        return frame
    crop_key, choice_key = random.split(key)
    draws = random.uniform(crop_key, (samplers, CROP_TRIALS, 4))
    scale = 0.3 + 0.7 * draws[..., 0]
    stretch = jnp.sqrt(jnp.clip(0.5 + 1.5 * draws[..., 1], scale**2, scale**-2))
    crops = place(jnp.stack([scale * stretch, scale / stretch], axis=-1), draws[..., 2:])
    crops = jnp.tile(frame[:2], 2) + crops * jnp.tile(frame[2:] - frame[:2], 2)

    best_iou = jnp.where(targets.mask, iou(crops, targets.boxes), 0).max(axis=-1)
    fits = best_iou >= jnp.array(min_ious)[:, None]
    offers = jnp.vstack([frame, crops[jnp.arange(samplers), fits.argmax(axis=1)]])
    on_offer = jnp.append(True, fits.any(axis=1))
    return offers[(random.uniform(choice_key, on_offer.shape) * on_offer).argmax()]


def random_jitter(key: PRNGKeyArray, jitter: float) -> Window:
    """The image with each edge moved by up to `jitter` of its size, in or out."""
    return jnp.array([0, 0, 1, 1]) + random.uniform(key, (4,), minval=-jitter, maxval=jitter)


def random_letterbox(
    key: PRNGKeyArray, aspect: Array, jitter: float, scales: Sequence[float]
) -> Window:
    """The image, a little stretched, fitted into the input, scaled, and placed anywhere.

    `aspect` is the image's width over height, divided by the input's.
    """
    stretch_key, scale_key, place_key = random.split(key, 3)
    wider, taller = 1 + random.uniform(stretch_key, (2,), minval=-jitter, maxval=jitter)
    aspect *= wider / taller
    scale = random.uniform(scale_key, minval=scales[0], maxval=scales[1])
    size = jnp.maximum(jnp.stack([1 / aspect, aspect]), 1) / scale
    return place(size, random.uniform(place_key, (2,)))


def random_zoom(key: PRNGKeyArray, aspect: Array, scales: Sequence[float]) -> Window:
    """A crop anywhere in the image, once its short side is the input's times a random scale.

    `aspect` is as for `random_letterbox`. An image that comes out too small is centred.
    """
    scale_key, place_key = random.split(key)
    scale = random.uniform(scale_key, minval=scales[0], maxval=scales[1])
    size = jnp.minimum(jnp.stack([1 / aspect, aspect]), 1) / scale
    return place(size, jnp.where(size > 1, 0.5, random.uniform(place_key, (2,))))
