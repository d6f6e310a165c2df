"""WordTree: a softmax for each group of siblings (Redmon and Farhadi, 2017, section 4).

Each node has a logit. A softmax over siblings gives P(node | parent), and the product of those
along a node's path is its absolute probability.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from detect.errors import UserError


class WordTree:
    """A forest as index tables, which the functions here take as constants.

    Tables are padded with `size`, which is not a node. Nodes may come in any order.

    Attributes:
        size: The number of nodes.
        parents: Each node's parent, or -1 for a root.
        groups: Each node's group of siblings. Group 0 is the roots.
        members: (groups, largest group) the nodes of each group, in order.
        children: Each node's group of children, or -1 for a leaf.
        paths: (nodes, depth) each node, then its ancestors upwards.
    """

    def __init__(self, parents: Sequence[int]) -> None:
        self.parents, self.size = np.asarray(parents, np.int32), len(parents)
        if not self.size or self.parents.min() < -1 or self.parents.max() >= self.size:
            raise UserError("A tree needs nodes, and each parent must be a node's index or -1.")
        group_parents, self.groups, self.group_sizes = np.unique(
            self.parents, return_inverse=True, return_counts=True
        )
        filled = np.arange(self.group_sizes.max()) < self.group_sizes[:, None]
        self.members = np.full(filled.shape, self.size, np.int32)
        self.members[filled] = self.groups.argsort(kind="stable")
        self.children = np.full(self.size, -1, np.int32)
        self.children[group_parents[1:]] = np.arange(1, len(group_parents))

        parent_of = np.r_[np.where(self.parents < 0, self.size, self.parents), self.size]
        levels = [np.arange(self.size)]
        while (parent_of[levels[-1]] < self.size).any():
            levels.append(parent_of[levels[-1]])
            if len(levels) > len(group_parents):
                raise UserError(f"The tree has a cycle through node {levels[-1].min()}.")
        self.paths = np.stack(levels, axis=1).astype(np.int32)

    @functools.cached_property
    def siblings_on_paths(self) -> Int[np.ndarray, "nodes depth"]:
        """The size of each group along each node's path, and 0 on padding."""
        return np.r_[self.group_sizes[self.groups], 0][self.paths].astype(np.int32)


def _take(logits: Array, nodes: ArrayLike, padding: float) -> Array:
    taken = jnp.take(logits, nodes, axis=-1, mode="fill", fill_value=padding)
    return taken.astype(jnp.float32)


def path_log_probability(
    tree: WordTree, logits: Float[Array, "... nodes"], label: Int[Array, ""]
) -> Float[Array, "..."]:
    """Returns the log of one node's absolute probability. Its negative is the class loss.

    Only the groups along the node's path are read, so the gradient of all others is exactly zero.
    """
    path, sizes = jnp.asarray(tree.paths)[label], jnp.asarray(tree.siblings_on_paths)[label]
    # The members of the path's groups, concatenated.
    index, ends = jnp.arange(tree.siblings_on_paths.sum(axis=1).max()), jnp.cumsum(sizes)
    level = (index[:, None] >= ends).sum(axis=1)
    group = jnp.asarray(tree.groups).take(path.take(level, mode="clip"), mode="clip")
    index_in_group = index - (ends - sizes).take(level, mode="clip")
    nodes = jnp.where(index < ends[-1], jnp.asarray(tree.members)[group, index_in_group], tree.size)

    sibling_logits = _take(logits, nodes, 0)[..., None, :]
    # A padded level has no members. It gets one, to stay finite, and is masked below.
    in_level = (level == jnp.arange(len(path))[:, None]) | ((sizes == 0)[:, None] & (index == 0))
    normalisers = jax.nn.logsumexp(jnp.where(in_level, sibling_logits, -jnp.inf), axis=-1)
    return jnp.where(sizes > 0, _take(logits, path, 0) - normalisers, 0).sum(axis=-1)


def conditional_log_probabilities(
    tree: WordTree, logits: Float[Array, "... nodes"], nodes: Sequence[int] | None = None
) -> Float[Array, "... chosen"]:
    """Returns log P(node | parent) for `nodes`, by default all. Only their groups are read."""
    chosen = np.arange(tree.size) if nodes is None else np.asarray(nodes)
    groups, group_of = np.unique(tree.groups[chosen], return_inverse=True)
    # Groups are padded to a power of two and batched by that width, at most doubling the work.
    widths = 2 ** np.ceil(np.log2(tree.group_sizes[groups])).astype(int)
    normalisers = [
        jax.nn.logsumexp(_take(logits, tree.members[groups[widths == width], :width], -jnp.inf), -1)
        for width in np.unique(widths)
    ]
    index = widths.argsort(kind="stable").argsort()[group_of]
    return _take(logits, chosen, 0) - jnp.concatenate(normalisers, axis=-1).take(index, axis=-1)


def absolute_probabilities(
    tree: WordTree, logits: Float[Array, "... nodes"], nodes: Sequence[int] | None = None
) -> Float[Array, "... chosen"]:
    """Returns the probability of each of `nodes` (by default all), descendants included."""
    paths = tree.paths if nodes is None else tree.paths[np.asarray(nodes)]
    needed = np.unique(paths[paths < tree.size])
    conditionals = conditional_log_probabilities(tree, logits, needed.tolist())
    indices = np.searchsorted(needed, paths)  # Padding lands past the end.
    return jnp.exp(sum(_take(conditionals, level, 0) for level in indices.T))


def descend(
    tree: WordTree, logits: Float[Array, "... nodes"], threshold: ArrayLike = 0.5
) -> tuple[Int[Array, "..."], Float[Array, "..."]]:
    """Returns the node to predict, and its absolute probability.

    It starts at the likeliest root, whatever its probability, and moves to the likeliest child for
    as long as that keeps the absolute probability above `threshold`.
    """
    members, children = jnp.asarray(tree.members), jnp.asarray(tree.children)
    shape = logits.shape[:-1]
    node, probability = jnp.zeros(shape, jnp.int32), jnp.ones(shape)
    group = jnp.zeros(shape, jnp.int32)
    for level in range(tree.paths.shape[1]):
        siblings = members[jnp.maximum(group, 0)]
        values = jnp.take_along_axis(logits, siblings, -1, mode="fill", fill_value=-jnp.inf)
        softmax = jax.nn.softmax(values.astype(jnp.float32))
        best = jnp.take_along_axis(siblings, softmax.argmax(axis=-1, keepdims=True), -1)[..., 0]
        deeper = probability * softmax.max(axis=-1)
        moves = (group >= 0) & ((deeper > threshold) | (level == 0))
        node, probability = jnp.where(moves, best, node), jnp.where(moves, deeper, probability)
        group = jnp.where(moves, children[best], -1)
    return node, probability
