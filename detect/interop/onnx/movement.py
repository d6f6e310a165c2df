"""Translates the primitives that move values without changing them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from detect.interop.onnx.graph import Graph, Shape, Tensor, Value, ints

FILL = lax.GatherScatterMode.FILL_OR_DROP


def _broadcast(
    graph: Graph, x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], **_: Any
) -> Value:
    dims = dict(zip(broadcast_dimensions, x.shape, strict=True))
    growth = [1 if dims.get(axis, 1) == side else side for axis, side in enumerate(shape)]
    for axis in sorted({*range(len(shape))} - dims.keys()):  # OpenCV 4 adds one at a time.
        x = graph.add("Unsqueeze", x, ints([axis]))
    return x if set(growth) <= {1} else graph.add("Expand", x, graph.shape_vector(growth))


def _reshape(graph: Graph, x: Value, *, new_sizes: Shape, dimensions: Any, **_: Any) -> Value:
    return graph.reshaped(graph.transposed(x, dimensions) if dimensions else x, new_sizes)


def _transpose(graph: Graph, x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    return x._replace(order=tuple(map(permutation.index, x.order or sorted(permutation))))


def _concatenate(graph: Graph, *parts: Value, dimension: int) -> Tensor:
    natural = tuple(range(len(parts[0].shape)))
    order = getattr(parts[0], "order", ()) or natural
    stored = [graph.transposed(part, order) for part in parts]
    return graph.add("Concat", *stored, axis=order.index(dimension))._replace(order=order)


def _stack(graph: Graph, *parts: Value, axis: int) -> Tensor:
    return graph.add("Concat", *(graph.add("Unsqueeze", x, ints([axis])) for x in parts), axis=axis)


def _split(graph: Graph, x: Value, *, sizes: Sequence[int], axis: int) -> list[Tensor]:
    return graph.add_several(len(sizes), "Split", x, ints(sizes), axis=axis)


def _slice(
    graph: Graph, x: Value, start_indices: Shape, limit_indices: Shape, strides: Any = None
) -> Tensor:
    axes = range(len(x.shape))
    bounds = start_indices, limit_indices, axes, strides or [1] * len(axes)
    return graph.add("Slice", x, *map(graph.shape_vector, bounds))


def _pad(graph: Graph, x: Value, fill: Value, *, padding_config: Any) -> Tensor:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise NotImplementedError("pad between values")
    return graph.add("Pad", x, ints(before + after), fill)


def _gather(
    graph: Graph,
    x: Value,
    indices: Value,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: lax.GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> Tensor:
    """Translates indexing by arrays: one entry along each indexed axis, and all of the others."""
    numbers = dimension_numbers
    if isinstance(indices, np.ndarray) and indices.ndim == 1 and mode != FILL:
        return _window(graph, x, indices.tolist(), numbers, slice_sizes)
    paired, indexed = numbers.operand_batching_dims, numbers.start_index_map
    unindexed = [axis for axis in range(len(x.shape)) if axis not in (*paired, *indexed)]
    sliced = any(slice_sizes[axis] != x.shape[axis] for axis in unindexed)
    if sliced or set(indexed) != set(numbers.collapsed_slice_dims):
        raise NotImplementedError("gather of windows")

    # GatherND needs the paired axes first in both arrays, and puts the unindexed axes last.
    *listed, last = range(len(indices.shape))
    first = numbers.start_indices_batching_dims
    listed = [*first, *(axis for axis in listed if axis not in first)]
    requested = graph.cast(graph.transposed(indices, [*listed, last]), np.int64)
    ends = graph.shape_vector(tuple(x.shape[axis] for axis in indexed))
    non_negative = graph.add("Max", requested, ints(0))
    clamped = graph.add("Min", non_negative, graph.add("Sub", ends, ints(1)))
    source = graph.transposed(x, [*paired, *indexed, *unindexed])
    # OpenCV 4 has only the plain Gather, which will do if no more than one image is paired.
    if len(indexed) == 1 and all(graph.is_one(x.shape[axis]) for axis in paired):
        rows = graph.reshaped(clamped, [indices.shape[axis] for axis in listed[len(paired) :]])
        taken = graph.add("Gather", source, rows, axis=len(paired))
    else:
        taken = graph.add("GatherND", source, clamped, batch_dims=len(paired))
    if mode == FILL:
        in_range = graph.cast(graph.add("Equal", requested, clamped), np.int32)
        valid = graph.cast(graph.add("ReduceMin", in_range, ints([-1]), keepdims=0), bool)
        if unindexed:
            valid = graph.add("Unsqueeze", valid, ints(range(-len(unindexed), 0)))
        taken = graph.add("Where", valid, taken, np.array(fill_value, x.dtype))
    rank = len(listed) + len(unindexed)
    index_axes = [axis for axis in range(rank) if axis not in numbers.offset_dims]
    return taken._replace(order=(*(index_axes[axis] for axis in listed), *numbers.offset_dims))


def _window(
    graph: Graph, x: Value, corner: list[int], numbers: lax.GatherDimensionNumbers, sizes: Shape
) -> Tensor:
    """Translates a gather at a fixed index, which is how JAX slices with a symbolic batch size."""
    starts = [0] * len(sizes)
    for axis, start in zip(numbers.start_index_map, corner, strict=True):
        starts[axis] = min(max(start, 0), x.shape[axis] - sizes[axis])
    limits = [start + size for start, size in zip(starts, sizes, strict=True)]
    window, dropped = _slice(graph, x, starts, limits), numbers.collapsed_slice_dims
    return graph.add("Squeeze", window, ints(dropped)) if dropped else window


RULES: dict[str, Callable] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "gather": _gather,
    "pad": _pad,
    "reshape": _reshape,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda graph, x, dimensions: graph.add("Squeeze", x, ints(dimensions)),
    "stack": _stack,
    "stop_gradient": lambda graph, x: x,
    "transpose": _transpose,
}
