"""Convolution, by the fastest way that XLA offers on each kind of device.

A CPU is about twice as fast with matrix products as with XLA's own convolution. There, a 3 x 3
kernel at stride 1 goes by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016), with a quarter of the
multiplications, and others multiply patches by the kernel. Both are made of linear steps whose
transposes are as cheap, so the gradients need no rule of their own.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

TILE = 4
POINTS = np.array([0, 1, -1, 0.5, -2])
"""With infinity, where the polynomials are evaluated. The worst error is half that of 0, ±1, ±2."""
FEWEST_CHANNELS = 32
FEWEST_TILES = 24
"""Below these, transforming the map or the kernel costs more than it saves."""
FEWEST_PRODUCTS = 5e7
"""A layer with fewer multiplications would not repay the time that it takes to compile."""


def _values_at_points(terms: int) -> np.ndarray:
    return np.vstack([POINTS[:, None] ** np.arange(terms), np.eye(terms)[-1]])


OF_INPUT = np.linalg.inv(_values_at_points(TILE + 2)).T.round(12)
OF_KERNEL = _values_at_points(3)
TO_OUTPUT = _values_at_points(TILE).T


def convolve(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "size size c filters"],
    strides: tuple[int, int],
    padding: list[tuple[int, int]],
    **options: Any,
) -> Float[Array, "n rows columns filters"]:
    """`lax.conv_general_dilated` as `layers.conv` calls it, by the fastest way for its shapes."""
    (size, _, channels, filters), stride, border = kernel.shape, strides[0], padding[0][0]
    ordinary = options["feature_group_count"] == 1 and max(options["rhs_dilation"]) == 1
    if ordinary and runs_on("cpu", x) and x.dtype == jnp.float32:
        positions = math.prod(x.shape[:3]) / stride**2
        wide = min(channels, filters) >= FEWEST_CHANNELS
        large = wide and positions * kernel.size >= FEWEST_PRODUCTS
        if large and (size, stride, border) == (3, 1, 1) and positions >= FEWEST_TILES * TILE**2:
            return winograd(x, kernel)
        if size == 1 or (large and size == 3 and stride > 1):
            return by_patches(x, kernel, stride, border)
    if ordinary and runs_on("gpu", x) and x.dtype == jnp.bfloat16 and size == channels == 3:
        x, kernel = with_zero_channels(x, kernel)
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)


def runs_on(platform: str, batch: Array) -> bool:
    """Whether that platform will compute it. An export, of symbolic size, may run anywhere."""
    return jax.default_backend() == platform and isinstance(batch.shape[0], int)


def with_zero_channels(x: Array, kernel: Array) -> tuple[Array, Array]:
    """Both with eight input channels: cuDNN's kernels for tensor cores load that many at once."""
    same, spare = (0, 0), (0, -x.shape[-1] % 8)
    return jnp.pad(x, [same, same, same, spare]), jnp.pad(kernel, [same, same, spare, same])


def by_patches(
    x: Float[Array, "n h w c"], kernel: Float[Array, "size size c f"], stride: int, padding: int
) -> Float[Array, "n rows columns f"]:
    """Any square convolution, as one product of the kernel with all that each position sees."""
    size = len(kernel)
    for axis in (2, 1):
        x = jnp.concatenate(_taps(x, axis, size, stride, padding), axis=-1)
    return x @ kernel.reshape(-1, kernel.shape[-1])


@jax.jit  # Layers of one shape are then traced and differentiated once.
def winograd(
    x: Float[Array, "n h w c"], kernel: Float[Array, "3 3 c f"]
) -> Float[Array, "n h w f"]:
    """A 3 x 3 convolution that keeps the map's size, as 36 products over tiles of 4 x 4 outputs."""
    _, height, width, channels = x.shape
    x = jnp.pad(x, [(0, 0), (0, -height % TILE), (0, -width % TILE), (0, 0)])
    for axis in (-2, -3):
        x = jnp.stack(_mix(OF_INPUT, _taps(x, axis, TILE + 2, TILE, 1)))
        kernel = jnp.stack(_mix(OF_KERNEL, jnp.unstack(kernel, axis=1)))
    kernel = lax.collapse(kernel, 0, 2)
    y = (x.reshape(len(kernel), -1, channels) @ kernel).reshape(*x.shape[:-1], -1)
    for axis in (-3, -2):
        y = lax.collapse(jnp.stack(_mix(TO_OUTPUT, jnp.unstack(y)), axis), axis - 1, axis + 1)
    return y[:, :height, :width]


def _mix(matrix: np.ndarray, parts: Any) -> list[Any]:
    """matrix @ parts, written out so that its zeros cost nothing."""
    return [
        sum(float(weight) * part for weight, part in zip(row, parts, strict=True) if weight)
        for row in matrix
    ]


def _taps(x: Array, axis: int, size: int, stride: int, padding: int) -> list[Array]:
    """For each place in a window that slides along an axis, the values that it sees.

    The stride is a reshape: the gradient of a strided slice would be mostly zeros.
    """
    axis, length = axis % x.ndim, x.shape[axis]
    count = (length + 2 * padding - size) // stride + 1
    blocks = count + (size - 1) // stride
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = padding, blocks * stride - length - padding, 0
    x = lax.pad(x, jnp.zeros((), x.dtype), widths)
    phases = jnp.unstack(
        x.reshape(*x.shape[:axis], blocks, stride, *x.shape[axis + 1 :]), axis=axis + 1
    )
    return [
        lax.slice_in_dim(phases[place % stride], place // stride, place // stride + count, 1, axis)
        for place in range(size)
    ]
