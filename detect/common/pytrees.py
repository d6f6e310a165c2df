"""Pytrees by path, such as `backbone/conv1_1/kernel`, and along their leading axis."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import jax
import numpy as np

from detect.structures import Tree


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def flatten(tree: Tree) -> dict[str, Any]:
    """Returns the leaves of any pytree by path, in the tree's own order."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """Builds nested dictionaries from leaves by path."""
    tree: dict[str, Any] = {}
    for path, leaf in leaves.items():
        *parents, name = path.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = leaf
    return tree


def replace(tree: Tree, leaves: Mapping[str, Any]) -> Tree:
    """Returns `tree` with the given leaves in place of its own, ignoring paths that it lacks."""
    return jax.tree.map_with_path(lambda path, leaf: leaves.get(_name(path), leaf), tree)


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Whether a shell-style pattern, such as `backbone/conv1_*`, names a path or a parent of it."""
    return any(fnmatchcase(path, p) or fnmatchcase(path, f"{p}/*") for p in patterns)


def mask(tree: Tree, patterns: Sequence[str]) -> Tree:
    """Returns a tree like `tree` that says which leaves the patterns match."""
    return jax.tree.map_with_path(lambda path, _: matches(_name(path), patterns), tree)


def stack(trees: Sequence[Tree]) -> Tree:
    """Stacks trees of host arrays along a new leading axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstack(tree: Tree) -> list[Tree]:
    """Splits a tree of host arrays along its leading axis."""
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, entry) for entry in zip(*leaves, strict=True)]
