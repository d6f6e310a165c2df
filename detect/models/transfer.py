"""Starting a model from weights that were trained elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from detect import variables
from detect.errors import UserError
from detect.models.spec import variable_shapes
from detect.progress import log
from detect.structures import Model, Tree


class Donor(NamedTuple):
    """Weights on offer.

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
    model: Model, classes: Sequence[str], donor: Donor | None
) -> Callable[[Array], tuple[Tree, Tree]]:
    """Like `model.init`, but with the donor's weights wherever it has them.

    A class that keeps its name keeps its outputs, and a new one starts fresh. A donor without a
    head gives its backbone. Any other difference is refused here, before anything is computed.
    """
    if donor is None:
        return jax.jit(model.init)
    shapes = variable_shapes(model)
    wanted = {path: leaf.shape for path, leaf in variables.flatten(shapes).items()}
    taken, columns = _plan(wanted, model, classes, donor)
    fresh = sorted(
        {path.split("/", 1)[1].rsplit("/", 1)[0] for path in wanted.keys() - taken.keys()}
    )
    log.info("Starting from %s. Fresh layers: %s.", donor.name, ", ".join(fresh) or "none")
    if columns and (new := [name for name in classes if name not in donor.classes]):
        log.info("New classes: %s.", ", ".join(new))

    @jax.jit
    def draw_the_rest(key: Array) -> dict[str, Array]:
        params, stats = model.init(key)
        leaves = variables.flatten({"params": params, "stats": stats})
        return {path: leaves[path] for path in wanted if path not in taken or path in columns}

    def init(key: Array) -> tuple[Tree, Tree]:
        leaves = taken | draw_the_rest(key)
        for path, source in columns.items():
            leaves[path] = jnp.where(source >= 0, taken[path][..., source], leaves[path])
        tree = variables.replace(shapes, leaves)
        return tree["params"], tree["stats"]

    return init


def _plan(
    wanted: dict[str, tuple[int, ...]], model: Model, classes: Sequence[str], donor: Donor
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The donor's arrays that are used, and for class outputs the source of each entry."""
    has_head = any(path.startswith("params/head/") for path in donor.arrays)
    if spare := donor.arrays.keys() - wanted.keys():
        raise _mismatch(donor, f"the model has no {min(spare).split('/', 1)[1]}")
    taken, columns = {}, {}
    for path, shape in wanted.items():
        name = path.split("/", 1)[1]
        if path not in donor.arrays:
            if donor.partial or (name.startswith("head/") and not has_head):
                continue
            raise _mismatch(donor, f"it has no {name}")
        array = taken[path] = np.asarray(donor.arrays[path], np.float32)
        if name in model.class_outputs and name in donor.class_outputs:
            ours = _entries(model.class_outputs[name], classes)
            theirs = _entries(donor.class_outputs[name], donor.classes)
            if array.shape[:-1] == shape[:-1] and len(ours[None]) == len(theirs[None]):
                columns[path] = np.full(shape[-1], -1)
                for label in ours.keys() & theirs.keys():
                    columns[path][ours[label]] = theirs[label]
                continue
        if array.shape != shape:
            raise _mismatch(donor, f"its {name} has shape {array.shape}, and the model's {shape}")
    return taken, columns


def _entries(owners: np.ndarray, classes: Sequence[str]) -> dict[str | None, list[int]]:
    """The entries of each class by its name, and under None those that serve all classes."""
    entries = defaultdict(list)
    for entry, owner in enumerate(owners):
        entries[classes[owner] if owner >= 0 else None].append(entry)
    return entries


def _mismatch(donor: Donor, how: str) -> UserError:
    return UserError(
        f"{donor.name} does not fit this config's model: {how}. Use the config that it was "
        "trained with, or weights for this one."
    )
