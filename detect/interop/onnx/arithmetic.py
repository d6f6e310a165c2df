"""Translates elementwise primitives and reductions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detect.interop.onnx.graph import Graph, Tensor, Value, ints

OPERATORS = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "max", "min", "neg", "abs")},
    **{name: name.title() for name in ("sign", "sqrt", "exp", "log", "tanh", "erf", "floor")},
    **{name: name.title() for name in ("and", "or", "not")},
    **{"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"},
    "logistic": "Sigmoid",
}
"""The primitives that ONNX has under another name."""


def _elementwise(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Wraps a rule so that it runs in the axis order that its first input is stored in."""

    def in_stored_order(graph: Graph, *inputs: Value, **parameters: Any) -> Tensor:
        order = next((x.order for x in inputs if isinstance(x, Tensor) and x.order), ())
        stored = [graph.transposed(x, order) if order and x.shape else x for x in inputs]
        return rule(graph, inputs[0].dtype, *stored, **parameters)._replace(order=order)

    return in_stored_order


def _operator(operator: str) -> Callable[..., Tensor]:
    return lambda graph, dtype, *inputs, **_: graph.add(operator, *inputs)


def _select(graph: Graph, dtype: np.dtype, which: Value, *cases: Value) -> Tensor:
    if dtype != np.bool_:
        raise NotImplementedError("select_n by a number")
    return graph.add("Where", which, cases[1], cases[0])


def _is_finite(graph: Graph, dtype: np.dtype, x: Value) -> Tensor:
    return graph.add("Less", graph.add("Abs", x), np.array(np.inf, dtype))


ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: _operator(operator) for name, operator in OPERATORS.items()},
    "convert_element_type": lambda graph, dtype, x, new_dtype, **_: graph.cast(x, new_dtype),
    "integer_pow": lambda graph, dtype, x, y: graph.add("Pow", x, np.array(y, dtype)),
    "is_finite": _is_finite,
    "ne": lambda graph, dtype, x, y: graph.add("Not", graph.add("Equal", x, y)),
    "rsqrt": lambda graph, dtype, x, **_: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "select_n": _select,
    "square": lambda graph, dtype, x: graph.add("Mul", x, x),
}


def _leaky_relu(graph: Graph, x: Value, slope: Any = 0.01) -> Tensor:
    rule = _elementwise(lambda graph, _, x: graph.add("LeakyRelu", x, alpha=float(slope)))
    return rule(graph, x)


ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "leaky_relu": _leaky_relu,
    "relu": _elementwise(_operator("Relu")),
}
"""Functions of `jax.nn` that stay single nodes, so that runtimes fuse them into convolutions."""


def _reduction(operator: str) -> Callable[..., Tensor]:
    def rule(graph: Graph, x: Value, *, axes: Sequence[int], **_: Any) -> Tensor:
        return graph.add(operator, x, ints(axes), keepdims=0, noop_with_empty_axes=1)

    return rule


def _argmax(graph: Graph, x: Value, *, axes: Sequence[int], index_dtype: Any) -> Tensor:
    return graph.cast(graph.add("ArgMax", x, axis=axes[0], keepdims=0), index_dtype)


def _top_k(graph: Graph, x: Value, *, k: int, axis: int = -1, **_: Any) -> list[Tensor]:
    values, indices = graph.add_several(2, "TopK", x, ints([k]), axis=axis)
    return [values, graph.cast(indices, np.int32)]


RULES: dict[str, Callable] = {name: _elementwise(rule) for name, rule in ELEMENTWISE.items()} | {
    "argmax": _argmax,
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_sum": _reduction("ReduceSum"),
    "top_k": _top_k,
}
