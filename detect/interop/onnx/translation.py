"""Translates a JAX function to ONNX nodes, one primitive at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from detect.errors import UserError
from detect.interop.onnx import arithmetic, layers, movement, suppression
from detect.interop.onnx.graph import Graph, Tensor, Value

RULES = arithmetic.RULES | layers.RULES | movement.RULES | suppression.RULES
"""By a primitive's name: (graph, *inputs, **parameters) -> its output, or a list of them."""
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""The primitives that only call a function, each with the parameter that holds it."""


def translate(graph: Graph, function: Callable[[Any], Any]) -> Any:
    """Adds a function of the graph's input to it, and returns its results as values."""
    argument = jax.ShapeDtypeStruct(graph.input.shape, graph.input.dtype)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(argument)
    return jax.tree.unflatten(jax.tree.structure(shapes), _call(graph, program, [graph.input]))


def _call(graph: Graph, program: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = program.jaxpr
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values.update(zip(jaxpr.constvars, map(np.asarray, program.consts), strict=True))

    def read(atom: Any) -> Value:
        dtype = atom.aval.dtype
        return np.asarray(atom.val, dtype) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(graph, equation, [read(atom) for atom in equation.invars])
        several = results if isinstance(results, list) else [results]
        for variable, result in zip(equation.outvars, several, strict=True):
            shape, dtype = variable.aval.shape, variable.aval.dtype
            values[variable] = (
                result._replace(shape=shape, dtype=dtype)
                if isinstance(result, Tensor)
                else np.asarray(result, dtype)
            )
    return [read(atom) for atom in jaxpr.outvars]


def _apply(graph: Graph, equation: Any, inputs: list[Value]) -> Any:
    name, parameters = equation.primitive.name, equation.params
    constant = not any(isinstance(value, Tensor) for value in inputs)
    if name in CALLS:
        if activation := arithmetic.ACTIVATIONS.get(parameters.get("name", "")):
            return activation(graph, *inputs)
        return _call(graph, parameters[CALLS[name]], inputs)
    dims = [side for variable in equation.outvars for side in variable.aval.shape]
    if constant and not any(map(jax.export.is_symbolic_dim, dims)):
        return equation.primitive.bind(*inputs, **parameters)
    try:
        if name not in RULES:
            raise NotImplementedError(name)
        return RULES[name](graph, *inputs, **parameters)
    except NotImplementedError as error:
        raise UserError(
            f"The model uses JAX's {error}, which detect cannot write as ONNX. Express it with "
            "other operations, or export with --format=stablehlo."
        ) from None
