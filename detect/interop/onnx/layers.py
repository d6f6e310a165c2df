"""Translates convolution, pooling and matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from jax import lax

from detect.interop.onnx.graph import Graph, Tensor, Value

CHANNELS_FIRST = (0, 3, 1, 2)

Pairs = Sequence[tuple[int, int]]


def _pads(padding: Pairs) -> list[int]:
    return [pair[end] for end in (0, 1) for pair in padding]


def _convolution(
    graph: Graph,
    x: Value,
    kernel: Value,
    *,
    dimension_numbers: lax.ConvDimensionNumbers,
    window_strides: Sequence[int],
    padding: Pairs,
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    feature_group_count: int,
    **_: Any,
) -> Tensor:
    if max(lhs_dilation) > 1:
        raise NotImplementedError("conv_general_dilated as a transposed convolution")
    x_axes, kernel_axes, output_axes = dimension_numbers
    return graph.add(
        "Conv",
        graph.transposed(x, x_axes),
        graph.transposed(kernel, kernel_axes),
        kernel_shape=[kernel.shape[axis] for axis in kernel_axes[2:]],
        strides=window_strides,
        pads=_pads(padding),
        dilations=rhs_dilation,
        group=feature_group_count,
    )._replace(order=tuple(output_axes))


def _max_pool(
    graph: Graph,
    x: Value,
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Pairs,
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> Tensor:
    ones = [*window_dimensions[::3], *window_strides[::3], *base_dilation, *window_dilation]
    if len(x.shape) != 4 or max(ones) > 1:
        raise NotImplementedError("reduce_window_max other than over rows and columns")
    return graph.add(
        "MaxPool",
        graph.transposed(x, CHANNELS_FIRST),
        kernel_shape=window_dimensions[1:3],
        strides=window_strides[1:3],
        pads=_pads(padding[1:3]),
    )._replace(order=CHANNELS_FIRST)


def _dot(graph: Graph, a: Value, b: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    """Translates `dot_general` as a batched MatMul."""
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a_free = [axis for axis in range(len(a.shape)) if axis not in (*a_summed, *a_batch)]
    b_free = [axis for axis in range(len(b.shape)) if axis not in (*b_summed, *b_batch)]

    def dims(x: Value, axes: Sequence[int]) -> tuple[Any, ...]:
        return tuple(x.shape[axis] for axis in axes)

    def matrices(
        x: Value, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]
    ) -> Value:
        shape = (*dims(x, batch), math.prod(dims(x, rows)), math.prod(dims(x, columns)))
        return graph.reshaped(graph.transposed(x, [*batch, *rows, *columns]), shape)

    product = graph.add(
        "MatMul", matrices(a, a_batch, a_free, a_summed), matrices(b, b_batch, b_summed, b_free)
    )
    return graph.reshaped(product, dims(a, [*a_batch, *a_free]) + dims(b, b_free))


RULES: dict[str, Callable] = {
    "conv_general_dilated": _convolution,
    "dot_general": _dot,
    "reduce_window_max": _max_pool,
}
