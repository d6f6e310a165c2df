"""Convolution, by the fastest method that XLA offers on each kind of device.

On a CPU, matrix products are about twice as fast as XLA's convolution. There, a 3 x 3 kernel at
stride 1 uses Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016), with a quarter of the
multiplications, and other kernels use im2col. Both consist of linear steps whose transposes are as
cheap, so they need no custom gradient.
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
"""Winograd's interpolation points, besides infinity. The worst error is half that of 0, ±1, ±2."""
MIN_CHANNELS = 32
MIN_TILES = 24
"""Below these, transforming the feature map or the kernel costs more than it saves."""
MIN_TILES_IF_HOISTED, MAX_HOISTED_KERNEL = 6, 3 * 3 * 512 * 512
"""For one image at a time, kernels are transformed in advance. Larger ones then take as long to
read, at four times their size, as the products that they save."""
MIN_MULTIPLICATIONS = 5e7
"""A layer with fewer multiplications would not repay the time that it takes to compile."""


def _values_at_points(terms: int) -> np.ndarray:
    return np.vstack([POINTS[:, None] ** np.arange(terms), np.eye(terms)[-1]])


INPUT_TRANSFORM = np.linalg.inv(_values_at_points(TILE + 2)).T.round(12)
KERNEL_TRANSFORM = _values_at_points(3)
OUTPUT_TRANSFORM = _values_at_points(TILE).T


def convolve(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "size size c filters"],
    strides: tuple[int, int],
    padding: list[tuple[int, int]],
    **options: Any,
) -> Float[Array, "n rows columns filters"]:
    """Computes `lax.conv_general_dilated` as `layers.conv` calls it, by the fastest method."""
    (size, _, channels, filters), stride, border = kernel.shape, strides[0], padding[0][0]
    ordinary, dilation = options["feature_group_count"] == 1, options["rhs_dilation"][0]
    if ordinary and runs_on("cpu", x) and x.dtype == jnp.float32:
        positions = math.prod(x.shape[:3]) / stride**2
        wide = min(channels, filters) >= MIN_CHANNELS
        large = wide and positions * kernel.size >= MIN_MULTIPLICATIONS
        is_hoisted = len(x) == 1 and kernel.size <= MAX_HOISTED_KERNEL
        tiles = MIN_TILES_IF_HOISTED if is_hoisted else MIN_TILES
        if large and (size, stride, border) == (3, 1, dilation):
            if dilation > 1:
                return dilated_winograd(x, winograd_kernel(kernel), dilation)
            if positions >= tiles * TILE**2:
                return winograd(x, winograd_kernel(kernel))
        by_patches = large and size == 3 and dilation == 1 and (stride > 1 or _rounds_products())
        if size == 1 or by_patches:
            return im2col_conv(x, kernel, stride, border)
    is_depthwise = options["feature_group_count"] == filters == x.shape[-1] > 1
    if is_depthwise and runs_on("cpu", x) and (stride, dilation, 2 * border + 1) == (1, 1, size):
        return depthwise_conv(x, kernel)
    if ordinary and runs_on("gpu", x) and x.dtype == jnp.bfloat16 and size == channels == 3:
        x, kernel = pad_channels(x, kernel)
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)


def runs_on(platform: str, batch: Array) -> bool:
    """Whether `platform` computes the batch. An export may run anywhere."""
    return jax.default_backend() == platform and not is_export(batch)


def is_export(batch: Array) -> bool:
    """Whether the batch is being traced for an export, which leaves its size open."""
    return jax.export.is_symbolic_dim(batch.shape[0])


def pad_channels(x: Array, kernel: Array) -> tuple[Array, Array]:
    """Zero-pads both to eight input channels, which cuDNN's tensor-core kernels load at once."""
    same, extra = (0, 0), (0, -x.shape[-1] % 8)
    return jnp.pad(x, [same, same, same, extra]), jnp.pad(kernel, [same, same, extra, same])


def im2col_conv(
    x: Float[Array, "n h w c"], kernel: Float[Array, "size size c f"], stride: int, padding: int
) -> Float[Array, "n rows columns f"]:
    """Computes any square convolution as one matrix product of the patches and the kernel."""
    size = len(kernel)
    for axis in (2, 1):
        x = jnp.concatenate(_taps(x, axis, size, stride, padding), axis=-1)
    return product(x, kernel.reshape(-1, kernel.shape[-1]))


@jax.jit
def depthwise_conv(x: Float[Array, "n h w c"], kernel: Float[Array, "size size 1 c"]) -> Array:
    """Convolves each channel by itself and keeps the size, as one fused sum of shifted copies."""
    (_, height, width, _), border = x.shape, (len(kernel) // 2,) * 2
    x = jnp.pad(x, [(0, 0), border, border, (0, 0)])
    offsets = np.ndindex(kernel.shape[:2])
    return jnp.asarray(
        sum(x[:, i : i + height, j : j + width] * kernel[i, j, 0] for i, j in offsets)
    )


def product(x: Float[Array, "... k"], kernel: Float[Array, "k n"]) -> Float[Array, "... n"]:
    """Computes `x @ kernel`, and heeds a default precision of bfloat16 on a CPU too."""
    if _rounds_products() and x.dtype == jnp.float32:
        return bfloat16_product(x.reshape(-1, len(kernel)), kernel).reshape(*x.shape[:-1], -1)
    return x @ kernel


def _rounds_products() -> bool:
    return jax.config.jax_default_matmul_precision == "bfloat16"


def _rounded_product(a: Float[Array, "m k"], b: Float[Array, "k n"]) -> Float[Array, "m n"]:
    rounded = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(*rounded, preferred_element_type=jnp.float32)


bfloat16_product = jax.custom_vjp(_rounded_product)
"""A float32 product of inputs rounded to bfloat16, which is the only kind that a CPU speeds up.
JAX's own gradient would multiply a float32 cotangent, at the usual speed."""
bfloat16_product.defvjp(
    lambda a, b: (_rounded_product(a, b), (a, b)),
    lambda ab, g: (_rounded_product(g, ab[1].T), _rounded_product(ab[0].T, g)),
)


@jax.jit  # Layers of one shape are then traced and differentiated once.
def winograd_kernel(kernel: Float[Array, "3 3 c f"]) -> Float[Array, "36 c f"]:
    """Transforms a kernel for `winograd`."""
    for _ in range(2):
        kernel = jnp.stack(_combine(KERNEL_TRANSFORM, jnp.unstack(kernel, axis=1)))
    return lax.collapse(kernel, 0, 2)


@jax.jit
def winograd(x: Float[Array, "n h w c"], kernel: Float[Array, "36 c f"]) -> Float[Array, "n h w f"]:
    """Computes a size-preserving 3 x 3 convolution, as 36 products over tiles of 4 x 4 outputs."""
    _, height, width, channels = x.shape
    x = jnp.pad(x, [(0, 0), (0, -height % TILE), (0, -width % TILE), (0, 0)])
    for axis in (-2, -3):
        x = jnp.stack(_combine(INPUT_TRANSFORM, _taps(x, axis, TILE + 2, TILE, 1)))
    y = (x.reshape(len(kernel), -1, channels) @ kernel).reshape(*x.shape[:-1], -1)
    for axis in (-3, -2):
        y = jnp.stack(_combine(OUTPUT_TRANSFORM, jnp.unstack(y)), axis)
        y = lax.collapse(y, axis - 1, axis + 1)
    return y[:, :height, :width]


def dilated_winograd(
    x: Float[Array, "n h w c"], kernel: Float[Array, "36 c f"], dilation: int
) -> Float[Array, "n h w f"]:
    """Dilates `winograd`, by running it on each of the interleaved grids that the kernel reads."""
    n, height, width, _ = x.shape
    x = jnp.pad(x, [(0, 0), (0, -height % dilation), (0, -width % dilation), (0, 0)])
    rows, columns = x.shape[1] // dilation, x.shape[2] // dilation
    grids = x.reshape(n, rows, dilation, columns, dilation, -1).transpose(0, 2, 4, 1, 3, 5)
    y = winograd(lax.collapse(grids, 0, 3), kernel).reshape(*grids.shape[:-1], -1)
    return y.transpose(0, 3, 1, 4, 2, 5).reshape(*x.shape[:3], -1)[:, :height, :width]


def _combine(matrix: np.ndarray, parts: Any) -> list[Any]:
    """Computes matrix @ parts term by term, so that the matrix's zeros cost nothing."""
    return [
        sum(float(weight) * part for weight, part in zip(row, parts, strict=True) if weight)
        for row in matrix
    ]


def _taps(x: Array, axis: int, size: int, stride: int, padding: int) -> list[Array]:
    """Returns, for each offset in a window that slides along an axis, the values at that offset.

    It strides by a reshape, because the gradient of a strided slice would be mostly zeros.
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
        lax.slice_in_dim(phases[tap % stride], tap // stride, tap // stride + count, 1, axis)
        for tap in range(size)
    ]
