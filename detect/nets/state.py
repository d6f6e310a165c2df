"""Keeps all of Flax's mutable collections in the one tree `stats`.

A variable stays at its module's path, so freezing and transfer treat it as they do a parameter.
One from a collection other than "stats" has that in its name: `head/norm/batch_stats@mean`.
"""

from collections.abc import Mapping

import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from detect.nets.layers import mean_over_devices
from detect.structures import Tree

OWN, MARK = "stats", "@"


def stored_path(path: str) -> str:
    """Turns Flax's `batch_stats/head/norm/mean` into `stats/head/norm/batch_stats@mean`."""
    collection, *modules, name = path.split("/")
    if collection in ("params", OWN):
        return path
    return "/".join([OWN, *modules, f"{collection}{MARK}{name}"])


def join(variables: Mapping[str, Tree]) -> Tree:
    """Merges all collections but the parameters. What `Module.sow` has gathered is left out."""
    leaves = flatten_dict(dict(variables), sep="/")
    stored = {stored_path(path): x for path, x in leaves.items() if not isinstance(x, tuple)}
    return unflatten_dict(stored, sep="/").get(OWN, {})


def split(stats: Tree) -> dict[str, Tree]:
    """Undoes `join`."""
    leaves = {}
    for (*modules, marked), x in flatten_dict(stats).items():
        collection, _, name = marked.rpartition(MARK)
        leaves[(collection or OWN, *modules, name)] = x
    return {OWN: {}} | unflatten_dict(leaves)


def updated(changed: Mapping[str, Tree], frozen: Tree) -> Tree:
    """Joins the collections after a training step, so that they are the same on every device."""
    leaves = flatten_dict(join(changed))
    for path, x in leaves.items():
        # Our own batch norm has taken its statistics over all devices already.
        if MARK in path[-1] and jnp.issubdtype(x.dtype, jnp.floating):
            leaves[path] = mean_over_devices(x)
    return unflatten_dict(leaves | flatten_dict(frozen))
