"""Computes once, and not for each image, whatever in a network depends on its weights alone.

That folds each batch norm into a gain and a shift, transforms Winograd's kernels, and rounds
kernels to bfloat16. It reads the traced program, so a network needs no code for it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Var

from detect.structures import Tree


def hoist(function: Callable[..., Tree], weights: Tree) -> Callable[..., Tree]:
    """Returns the same as `partial(jit(function), weights)`."""
    programs = {}

    def call(*inputs: Tree) -> Tree:
        if (shapes := tuple(map(np.shape, jax.tree.leaves(inputs)))) not in programs:
            programs[shapes] = _split(function, weights, inputs)
        return programs[shapes](*inputs)

    return call


def _split(function: Callable[..., Tree], weights: Tree, inputs: Tree) -> Callable[..., Tree]:
    """Runs the equations that read only weights, and returns a function that runs the rest."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(weights, *inputs)
    jaxpr, leaves = program.jaxpr, jax.tree.leaves(weights)
    values = dict(zip(jaxpr.invars, leaves, strict=False))
    variables = list(values)
    input_variables = jaxpr.invars[len(leaves) :]

    once, each_time, known, varying = [], [], set(variables), set(input_variables)
    for equation in jaxpr.eqns:
        reads = _variables(equation.invars)
        if not varying.isdisjoint(reads):
            varying.update(equation.outvars)
            each_time.append(equation)
        elif known.isdisjoint(reads):  # Constants stay in both, where XLA can see their values.
            once.append(equation)
            each_time.append(equation)
        else:
            known.update(equation.outvars)
            once.append(equation)
    reads = _variables([*(x for equation in each_time for x in equation.invars), *jaxpr.outvars])
    needed = [x for x in reads if x in known]
    computed = [x for x in needed if x not in values]

    def evaluate(equations: list, invars: list, outvars: list, *arguments: Any) -> list:
        part = jaxpr.replace(
            eqns=equations,
            invars=invars,
            outvars=outvars,
            debug_info=jaxpr.debug_info.with_unknown_names(),
        )
        return jax.core.eval_jaxpr(part, program.consts, *arguments)

    @jax.jit
    def prepare(leaves: list) -> list:
        return evaluate(once, variables, computed, *leaves)

    @jax.jit
    def forward(prepared: list, *inputs: Tree) -> Tree:
        arguments = *prepared, *jax.tree.leaves(inputs)
        outputs = evaluate(each_time, [*needed, *input_variables], jaxpr.outvars, *arguments)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    values.update(zip(computed, prepare(leaves), strict=True))
    return functools.partial(forward, [values[x] for x in needed])


def _variables(atoms: Sequence[Any]) -> list[Var]:
    """Lists those that are not literals, each once."""
    return list(dict.fromkeys(x for x in atoms if isinstance(x, Var)))
