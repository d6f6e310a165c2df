"""Resamples a window of an image, which pads, crops, flips and resizes it in one step.

A window is (x1, y1, x2, y2) in fractions of the image. It may extend outside the image, and
x1 > x2 flips it horizontally.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt8

from detect.structures import Size, Targets

Filter = Callable[[Array, Array], Array]
"""(distance in source pixels, source pixels per output pixel) -> unnormalised weight."""


def _cubic(distance: Array, _: Array) -> Array:
    """Evaluates Keys' cubic kernel with a = -0.75, as in OpenCV."""
    near = (1.25 * distance - 2.25) * distance**2 + 1
    far = -0.75 * (distance - 1) * (distance - 2) ** 2
    return jnp.where(distance < 1, near, jnp.where(distance < 2, far, 0))


FILTERS: dict[str, Filter] = {
    "smooth": lambda distance, scale: jnp.maximum(1 - distance / jnp.maximum(scale, 1), 0),
    "linear": lambda distance, _: jnp.maximum(1 - distance, 0),
    "area": lambda distance, scale: jnp.clip((scale + 1) / 2 - distance, 0, jnp.minimum(scale, 1)),
    "nearest": lambda distance, _: jnp.float32(distance <= 0.5),
    "cubic": _cubic,
    "lanczos": lambda distance, _: (distance < 4) * jnp.sinc(distance) * jnp.sinc(distance / 4),
}


def warp(
    canvas: UInt8[Array, "rows columns 3"],
    extent: Int[Array, "2"],
    window: Float[Array, "4"],
    size: Size,
    *,
    weigh: Filter = FILTERS["smooth"],
    dtype: DTypeLike = jnp.float32,
) -> tuple[Float[Array, "height width 3"], Bool[Array, "height width 1"]]:
    """Resamples a window of the image to `size`, as two matrix products in `dtype`.

    The image is the top left `extent` (height, width) of the canvas. Returns float32 pixels, in
    which the image's border repeats outwards, and a mask of those inside the image.
    """

    def along(axis: int, start: Array, stop: Array) -> tuple[Array, Array]:
        length, scale = extent[axis], (stop - start) * extent[axis] / size[axis]
        position = start * length + (jnp.arange(size[axis]) + 0.5) * scale
        source = jnp.arange(canvas.shape[axis]) + 0.5
        distance = jnp.abs(jnp.clip(position, 0.5, length - 0.5)[:, None] - source)
        weights = weigh(distance, jnp.abs(scale)) * (source < length)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights.astype(dtype), (position >= 0) & (position <= length)

    row_weights, rows_inside = along(0, window[1], window[3])
    column_weights, columns_inside = along(1, window[0], window[2])
    strips = jnp.einsum("yh,hwc->ywc", row_weights, canvas.astype(dtype))
    pixels = jnp.einsum("xw,ywc->yxc", column_weights, strips, preferred_element_type=jnp.float32)
    return pixels.clip(0, 255), (rows_inside[:, None] & columns_inside)[..., None]


def rotate(
    pixels: Float[Array, "rows columns 3"], degrees: Array, size: Size
) -> Float[Array, "height width 3"]:
    """Rotates an image anticlockwise about its centre, and returns a centre crop of `size`."""
    y, x = jnp.meshgrid(*(jnp.arange(side) - (side - 1) / 2 for side in size), indexing="ij")
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    rows, columns = pixels.shape[:2]
    source = [cos * y + sin * x + (rows - 1) / 2, cos * x - sin * y + (columns - 1) / 2]
    return jax.vmap(lambda plane: map_coordinates(plane, source, 1, "nearest"), -1, -1)(pixels)


def reframe(
    targets: Targets,
    window: Float[Array, "4"],
    *,
    needs_centre: bool = False,
    smallest_side: float = 0.0,
) -> Targets:
    """Converts the targets to a window's coordinates, and clips them to it.

    A box is masked if a clipped side is no more than `smallest_side` or, with `needs_centre`, if
    its centre is outside the window.
    """
    origin, span = window[:2], window[2:] - window[:2]
    first, second = (targets.boxes[:, :2] - origin) / span, (targets.boxes[:, 2:] - origin) / span
    low, high = jnp.minimum(first, second).clip(0, 1), jnp.maximum(first, second).clip(0, 1)
    visible = high - low > smallest_side
    if needs_centre:
        visible &= jnp.abs(first + second - 1) <= 1
    boxes = jnp.concatenate([low, high], axis=1)
    return targets._replace(boxes=boxes, mask=targets.mask & visible.all(axis=1))
