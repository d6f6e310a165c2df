"""Box formats and IoU. Every function accepts any leading axes."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def to_centres(corners: Float[Array, "... 4"]) -> Float[Array, "... 4"]:
    """Converts (x1, y1, x2, y2) to (cx, cy, w, h)."""
    low, high = jnp.split(jnp.asarray(corners), 2, axis=-1)
    return jnp.concatenate([(low + high) / 2, high - low], axis=-1)


def to_corners(centres: Float[Array, "... 4"]) -> Float[Array, "... 4"]:
    """Converts (cx, cy, w, h) to (x1, y1, x2, y2)."""
    centre, size = jnp.split(jnp.asarray(centres), 2, axis=-1)
    return jnp.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def area(boxes: Float[Array, "... 4"]) -> Float[Array, "..."]:
    """Returns width times height, or 0 for a box whose corners are swapped."""
    x1, y1, x2, y2 = jnp.unstack(jnp.asarray(boxes), axis=-1)
    return jnp.maximum(x2 - x1, 0) * jnp.maximum(y2 - y1, 0)


def paired_iou(a: Float[Array, "... 4"], b: Float[Array, "... 4"]) -> Float[Array, "..."]:
    """Computes the elementwise IoU of the boxes `a` and `b`, which broadcast.

    A box with no area has IoU 0 with every box, itself included, and a finite gradient.
    """
    a, b = jnp.asarray(a), jnp.asarray(b)
    width = jnp.minimum(a[..., 2], b[..., 2]) - jnp.maximum(a[..., 0], b[..., 0])
    height = jnp.minimum(a[..., 3], b[..., 3]) - jnp.maximum(a[..., 1], b[..., 1])
    intersection = jnp.maximum(width, 0) * jnp.maximum(height, 0)
    union = area(a) + area(b) - intersection
    return intersection / jnp.where(union > 1e-15, union, 1)


def distance_iou(a: Float[Array, "... 4"], b: Float[Array, "... 4"]) -> Float[Array, "..."]:
    """Computes the elementwise distance IoU (Zheng et al., 2020), from -1 to 1.

    It is the IoU minus the squared distance of the centres over the squared diagonal of the
    enclosing box. One minus this is a box loss that also pulls disjoint boxes together.
    """
    a, b = jnp.asarray(a), jnp.asarray(b)
    distance = diagonal = jnp.zeros((), a.dtype)
    for low, high in ((0, 2), (1, 3)):
        distance += jnp.square(a[..., low] + a[..., high] - b[..., low] - b[..., high]) / 4
        diagonal += jnp.square(
            jnp.maximum(a[..., high], b[..., high]) - jnp.minimum(a[..., low], b[..., low])
        )
    return paired_iou(a, b) - distance / jnp.maximum(diagonal, 1e-15)


def generalised_iou(a: Float[Array, "... 4"], b: Float[Array, "... 4"]) -> Float[Array, "..."]:
    """Computes the elementwise generalised IoU (Rezatofighi et al., 2019), from -1 to 1.

    It is the IoU minus the share of the enclosing box that neither box covers. Stretching an axis
    does not change it, so it is the same in fractions of an image as in pixels.
    """
    a, b = jnp.broadcast_arrays(jnp.asarray(a), jnp.asarray(b))
    low, high = jnp.minimum(a[..., :2], b[..., :2]), jnp.maximum(a[..., 2:], b[..., 2:])
    overlap = paired_iou(a, b)
    union = (area(a) + area(b)) / (1 + overlap)
    return overlap - 1 + union / jnp.maximum(area(jnp.concatenate([low, high], axis=-1)), 1e-15)


def iou(a: Float[Array, "... n 4"], b: Float[Array, "... m 4"]) -> Float[Array, "... n m"]:
    """Computes the intersection over union of every box of `a` with every box of `b`."""
    return paired_iou(jnp.asarray(a)[..., :, None, :], jnp.asarray(b)[..., None, :, :])


def shape_iou(a: Float[ArrayLike, "n 2"], b: Float[ArrayLike, "m 2"]) -> Float[Array, "n m"]:
    """Computes the IoU of every (width, height) of `a` with every one of `b`, centres aligned."""
    return iou(*(jnp.pad(jnp.asarray(sizes), [(0, 0), (2, 0)]) for sizes in (a, b)))
