"""Random windows of an image, which are the geometric part of each augmentation. See `warp`."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import random
from jaxtyping import Array, Float, PRNGKeyArray

from detect.ops.boxes import iou
from detect.structures import Targets

Window = Float[Array, "4"]

CROP_TRIALS = 50


def place(size: Float[Array, "... 2"], where: Float[Array, "... 2"]) -> Float[Array, "... 4"]:
    """Returns a window of `size` (width, height). `where` slides it from edge (0) to edge (1)."""
    origin = where * (1 - size)
    return jnp.concatenate([origin, origin + size], axis=-1)


def random_flip(key: PRNGKeyArray, window: Window, probability: float) -> Window:
    """Flips the window horizontally with the given probability."""
    return jnp.where(random.uniform(key) < probability, window[jnp.array([2, 1, 0, 3])], window)


def random_expansion(key: PRNGKeyArray, largest: float) -> Window:
    """Zooms out with probability 0.5, to a window of up to `largest` times the image's size."""
    draws = random.uniform(key, (4,))
    ratio = jnp.where(draws[0] < 0.5, 1 + (largest - 1) * draws[1], 1)
    return place(jnp.full(2, ratio), draws[2:])


def random_iou_crop(
    key: PRNGKeyArray, frame: Window, targets: Targets, min_ious: Sequence[float]
) -> Window:
    """Draws SSD's random crop of `frame`.

    For each of `min_ious`, the first of 50 random crops that has that IoU with some box is a
    candidate, if there is one. So is the whole frame. One candidate is chosen at random.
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
    candidates = jnp.vstack([frame, crops[jnp.arange(samplers), fits.argmax(axis=1)]])
    valid = jnp.append(True, fits.any(axis=1))
    return candidates[(random.uniform(choice_key, valid.shape) * valid).argmax()]


def random_jitter(key: PRNGKeyArray, jitter: float) -> Window:
    """Returns the image's window with each edge moved in or out by up to `jitter` of its size."""
    return jnp.array([0, 0, 1, 1]) + random.uniform(key, (4,), minval=-jitter, maxval=jitter)


def random_letterbox(
    key: PRNGKeyArray, aspect: Array, jitter: float, scales: Sequence[float]
) -> Window:
    """Returns a window that letterboxes the image, with a random stretch, scale and position.

    `aspect` is the image's width over height, divided by the input's.
    """
    stretch_key, scale_key, place_key = random.split(key, 3)
    wider, taller = 1 + random.uniform(stretch_key, (2,), minval=-jitter, maxval=jitter)
    aspect *= wider / taller
    scale = random.uniform(scale_key, minval=scales[0], maxval=scales[1])
    size = jnp.maximum(jnp.stack([1 / aspect, aspect]), 1) / scale
    return place(size, random.uniform(place_key, (2,)))


def random_zoom(key: PRNGKeyArray, aspect: Array, scales: Sequence[float]) -> Window:
    """Returns a random crop of the image, its short side scaled to a random multiple of the input.

    `aspect` is as for `random_letterbox`. An image that comes out too small is centred.
    """
    scale_key, place_key = random.split(key)
    scale = random.uniform(scale_key, minval=scales[0], maxval=scales[1])
    size = jnp.minimum(jnp.stack([1 / aspect, aspect]), 1) / scale
    return place(size, jnp.where(size > 1, 0.5, random.uniform(place_key, (2,))))


def random_scale(key: PRNGKeyArray, scales: Sequence[float], stretch: float) -> Float[Array, "2"]:
    """Draws factors on the width and the height: a log-uniform zoom, and a change of aspect."""
    zoom, aspect = random.uniform(key, (2,))
    scale = scales[0] * (scales[1] / scales[0]) ** zoom
    return scale * stretch ** ((aspect - 0.5) * jnp.array([1, -1]))


def random_focus(
    key: PRNGKeyArray, size: Float[Array, "2"], targets: Targets, probability: float
) -> Window:
    """Places a window of `size` so that, with the given probability, it holds a random box.

    Each class in the image is as likely as any other. The window shows as much of the image as it
    can, and as much of a box that is larger than itself.
    """
    box_key, place_key, coin_key = random.split(key, 3)
    same_class = ((targets.labels[:, None] == targets.labels) & targets.mask).sum(axis=1)
    logits = jnp.where(targets.mask, -jnp.log(same_class), -jnp.inf)
    box, where = targets.boxes[random.categorical(box_key, logits)], random.uniform(place_key, (2,))
    round_box = (box[:2] + where * (box[2:] - box[:2] - size)).clip(0, 1 - size)
    is_focused = (random.uniform(coin_key) < probability) & targets.mask.any() & (size < 1)
    origin = jnp.where(is_focused, round_box, where * (1 - size))
    return jnp.concatenate([origin, origin + size])


def enclosing(part: Window, region: Window) -> Window:
    """Returns the window that shows `part` of the image in `region` of its own area."""
    span = (part[2:] - part[:2]) / jnp.maximum(region[2:] - region[:2], 1e-6)
    span = jnp.where(span == 0, 1, span)  # An empty region shows nothing of any window.
    origin = part[:2] - region[:2] * span
    return jnp.concatenate([origin, origin + span])
