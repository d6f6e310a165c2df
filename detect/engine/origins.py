"""Finds the operation at which a function's result stops being finite.

JAX_DEBUG_NANS also stops at a NaN that is masked later, and compiles each operation on its own.
"""

from collections.abc import Callable
from traceback import FrameSummary
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from detect.structures import Tree

KINDS = ("a finite value", "an infinity", "a NaN")


class Origin(NamedTuple):
    """An operation that made a NaN or an infinity, from inputs that had none."""

    kind: str
    operation: str
    in_gradient: bool
    frames: list[FrameSummary]  # The calls that led to it, outermost first.


def find_origin(function: Callable[..., Tree], *arguments: Tree) -> Origin | None:
    """Returns the origin of the first result that is not finite, unless that is an argument."""
    with jax.disable_jit():  # Calls and scans then become plain operations.
        program = jax.make_jaxpr(function)(*arguments)
    jaxpr = program.jaxpr
    makers = {x: equation for equation in jaxpr.eqns for x in equation.outvars}
    read = {x: None for equation in jaxpr.eqns for x in equation.invars if _is_float(x)}
    results = [*filter(_is_float, jaxpr.outvars)]
    watched = [*read, *results]
    debug_info = jaxpr.debug_info._replace(result_paths=("",) * len(watched))
    every_value = ClosedJaxpr(jaxpr.replace(outvars=watched, debug_info=debug_info), program.consts)

    def classify(*leaves: Any) -> Any:
        values = jaxpr_as_fun(every_value)(*leaves)
        return jnp.stack([jnp.where(jnp.isnan(x).any(), 2, jnp.isinf(x).any()) for x in values])

    kinds = dict(zip(watched, jax.jit(classify)(*jax.tree.leaves(arguments)).tolist(), strict=True))
    value: Any = next(filter(kinds.get, results), None)
    while equation := makers.get(value):
        causes = [x for x in filter(_is_float, equation.invars) if kinds[x] == kinds[value]]
        if not causes:
            source = equation.source_info
            frames: Any = reversed(source.traceback.frames if source.traceback else [])
            summaries = [FrameSummary(x.file_name, x.line_num, x.function_name) for x in frames]
            in_gradient = "transpose" in str(source.name_stack)
            return Origin(KINDS[kinds[value]], equation.primitive.name, in_gradient, summaries)
        value = causes[0]
    return None


def _is_float(atom: Any) -> bool:
    return not isinstance(atom, Literal) and jnp.issubdtype(atom.aval.dtype, jnp.floating)
