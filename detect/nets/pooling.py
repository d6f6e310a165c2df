"""Max pooling with a custom gradient, which stores each window's argmax in one byte.

JAX's default gradient reads the whole input again and scatters, which is slower and cannot be made
deterministic on a GPU.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from detect.nets.convolution import runs_on

Padding = tuple[int, int]


def max_pool(
    x: Float[Array, "n h w c"], size: int = 2, stride: int = 2, padding: Padding = (0, 1)
) -> Float[Array, "n rows columns c"]:
    """Returns the maximum of each window. The first of tied values gets the gradient.

    `padding` adds -inf before and after both axes. The default rounds the output's size up, as
    Caffe and darknet do.
    """
    return _pool(x, x.shape, size, stride, padding)


def window_taps(x: Float[Array, "n h w c"], size: int, stride: int) -> list[Array]:
    """Returns, for each offset in a sliding window, row by row, the values at that offset."""
    down, across = (side - size + 1 for side in x.shape[1:3])
    return [
        x[:, i : i + down : stride, j : j + across : stride]
        for i in range(size)
        for j in range(size)
    ]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _pool(x: Array, shape: tuple[int, ...], size: int, stride: int, padding: Padding) -> Array:
    if runs_on("cpu", x):  # There `reduce_window` is fused with nothing.
        return functools.reduce(jnp.maximum, _windows(x, size, stride, padding))
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, _spatial(padding, padding))


def _spatial(rows: tuple[int, ...], columns: tuple[int, ...]) -> list:
    untouched = (0,) * len(rows)
    return [untouched, rows, columns, untouched]


def _windows(x: Array, size: int, stride: int, padding: Padding) -> list[Array]:
    """Returns `window_taps` of the padded input."""
    n, height, width, channels = x.shape
    rows, columns = ((side + sum(padding) - size) // stride + 1 for side in (height, width))
    # Padded, or cropped, to exactly what the windows cover.
    ends = [(count - 1) * stride + size - padding[0] for count in (rows, columns)]
    widths = _spatial((padding[0], ends[0] - height, 0), (padding[0], ends[1] - width, 0))
    x = lax.pad(x, jnp.array(-jnp.inf, x.dtype), widths)
    if size != stride:
        return window_taps(x, size, stride)
    blocks = x.reshape(n, rows, size, columns, size, channels)
    return [blocks[:, :, i, :, j] for i in range(size) for j in range(size)]


def _forward(
    x: Array, shape: tuple[int, ...], size: int, stride: int, padding: Padding
) -> tuple[Array, Array]:
    taps = _windows(x, size, stride, padding)
    top = functools.reduce(jnp.maximum, taps)
    index = jnp.int8 if len(taps) <= 128 else jnp.int16
    argmax = jnp.full(top.shape, len(taps) - 1, index)
    for tap in reversed(range(len(taps) - 1)):
        argmax = jnp.where(taps[tap] == top, index(tap), argmax)
    # Otherwise XLA computes the argmax in the backward pass, by reading the whole input again.
    return lax.optimization_barrier((top, argmax))


def _backward(
    shape: tuple[int, ...], size: int, stride: int, padding: Padding, argmax: Array, grad: Array
) -> tuple[Array]:
    n, rows, columns, channels = grad.shape
    zero = jnp.zeros((), grad.dtype)

    def onto_input(part: Array, i: int, j: int, gap: int) -> Array:
        """Pads `part` to the input's shape, with `gap` zeros between values, from tap (i, j) on."""
        widths = []
        for axis, offset in ((1, i - padding[0]), (2, j - padding[0])):
            span = (part.shape[axis] - 1) * (gap + 1) + 1
            widths.append((offset, shape[axis] - offset - span, gap))
        return lax.pad(part, zero, _spatial(*widths))

    if size == stride:
        taps = jnp.arange(size * size, dtype=argmax.dtype).reshape(size, 1, size, 1)
        blocks = jnp.where(argmax[:, :, None, :, None] == taps, grad[:, :, None, :, None], zero)
        return (onto_input(blocks.reshape(n, rows * size, columns * size, channels), 0, 0, 0),)
    parts = (
        onto_input(jnp.where(argmax == tap, grad, zero), *divmod(tap, size), stride - 1)
        for tap in range(size * size)
    )
    return (functools.reduce(jnp.add, parts),)


_pool.defvjp(_forward, _backward)
