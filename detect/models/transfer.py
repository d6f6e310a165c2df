"""Initialises a model from weights that were trained elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from detect.common import pytrees
from detect.common.progress import log
from detect.errors import UserError
from detect.models.spec import variable_shapes
from detect.structures import Model, Weights


class PretrainedWeights(NamedTuple):
    """Pretrained weights to initialise from.

    Attributes:
        name: Where they come from, for messages.
        arrays: By path, such as `params/backbone/conv1/kernel`.
        classes: The classes that they were trained on.
        class_outputs: As in `Model`.
        partial: Whether they may stop short of the end of the backbone.
    """

    name: str
    arrays: Mapping[str, np.ndarray]
    classes: Sequence[str] = ()
    class_outputs: Mapping[str, np.ndarray] = {}
    partial: bool = False


def initialiser(
    model: Model, classes: Sequence[str], pretrained: PretrainedWeights | None
) -> Callable[[Array], Weights]:
    """Like `model.init`, but with pretrained weights wherever there are some.

    A class that keeps its name keeps its outputs, and a new one starts fresh. Weights without a
    head give their backbone. Any other difference is refused here, before anything is computed.
    """
    if pretrained is None:
        return _run_once(model.init)
    shapes = variable_shapes(model)
    expected = {path: leaf.shape for path, leaf in pytrees.flatten(shapes).items()}
    taken, columns = _match_variables(expected, model, classes, pretrained)
    fresh = _layer_names(expected.keys() - taken.keys(), taken)
    log.info("Starting from %s. Fresh layers: %s.", pretrained.name, ", ".join(fresh) or "none")
    if columns and (new := [name for name in classes if name not in pretrained.classes]):
        log.info("New classes: %s.", ", ".join(new))

    @_run_once
    def init_the_rest(key: Array) -> dict[str, Array]:
        params, stats = model.init(key)
        leaves = pytrees.flatten({"params": params, "stats": stats})
        return {path: leaves[path] for path in expected if path not in taken or path in columns}

    def init(key: Array) -> Weights:
        leaves = taken | init_the_rest(key)
        for path, source in columns.items():
            leaves[path] = jnp.where(source >= 0, taken[path][..., source], leaves[path])
        tree = pytrees.replace(shapes, leaves)
        return tree["params"], tree["stats"]

    return init


def _run_once[T](function: Callable[[Array], T]) -> Callable[[Array], T]:
    """Like `jax.jit`, without the passes of LLVM that take far longer than one call."""
    jitted = jax.jit(function)

    def call(key: Array) -> T:
        if isinstance(key, jax.core.Tracer):
            return jitted(key)
        return jitted.lower(key).compile({"xla_backend_optimization_level": 1})(key)

    return call


def _layer_names(paths: Iterable[str], others: Iterable[str]) -> list[str]:
    """Names the layers of some variables, or a whole part such as `head` if it has no others."""
    shared = {path.split("/")[1] for path in others}
    layers = (path.split("/")[1:-1] for path in paths)  # A path is collection/layer/variable.
    return sorted({"/".join(names) if names[0] in shared else names[0] for names in layers})


def _match_variables(
    expected: dict[str, tuple[int, ...]],
    model: Model,
    classes: Sequence[str],
    pretrained: PretrainedWeights,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Returns the pretrained arrays that are used, and for class outputs each entry's source."""
    has_head = any(path.startswith("params/head/") for path in pretrained.arrays)
    if extra := pretrained.arrays.keys() - expected.keys():
        raise _mismatch(pretrained, f"the model has no {min(extra).split('/', 1)[1]}")
    taken, columns = {}, {}
    for path, shape in expected.items():
        name = path.split("/", 1)[1]
        if path not in pretrained.arrays:
            if pretrained.partial or (name.startswith(("neck/", "head/")) and not has_head):
                continue
            raise _mismatch(pretrained, f"it has no {name}")
        array = np.asarray(pretrained.arrays[path])
        array = taken[path] = array if array.dtype.kind in "biu" else np.asarray(array, np.float32)
        if name in model.class_outputs and name in pretrained.class_outputs:
            ours = _entries(model.class_outputs[name], classes)
            theirs = _entries(pretrained.class_outputs[name], pretrained.classes)
            if array.shape[:-1] == shape[:-1] and len(ours[None]) == len(theirs[None]):
                columns[path] = np.full(shape[-1], -1)
                for label in ours.keys() & theirs.keys():
                    columns[path][ours[label]] = theirs[label]
                continue
        if array.shape != shape:
            raise _mismatch(
                pretrained, f"its {name} has shape {array.shape}, and the model's {shape}"
            )
    return taken, columns


def _entries(entry_classes: np.ndarray, classes: Sequence[str]) -> dict[str | None, list[int]]:
    """Groups an output's entries by class name. Those that serve all classes are under None."""
    entries = defaultdict(list)
    for entry, label in enumerate(entry_classes):
        entries[classes[label] if label >= 0 else None].append(entry)
    return entries


def _mismatch(pretrained: PretrainedWeights, how: str) -> UserError:
    return UserError(
        f"{pretrained.name} does not fit this config's model: {how}. Use the config that it was "
        "trained with, or weights for this one."
    )
