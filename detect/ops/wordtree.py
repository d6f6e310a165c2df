"""WordTree: a softmax for each group of siblings (Redmon and Farhadi, 2017, section 4).

A logit belongs to each node. Softmax over siblings gives P(node | parent), and the product of those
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

    Tables are padded with `size`, which is no node. Nodes may come in any order.

    Attributes:
        size: The number of nodes.
        parents: Each node's parent, or -1 at the top.
        groups: Each node's group. Group 0 is the top nodes.
        members: (groups, largest group) the nodes of each group, in order.
        children: Each node's group of children, or -1 for a leaf.
        paths: (nodes, depth) each node, then its ancestors upwards.
    """

    def __init__(self, parents: Sequence[int]) -> None:
        self.parents, self.size = np.asarray(parents, np.int32), len(parents)
        if not self.size or self.parents.min() < -1 or self.parents.max() >= self.size:
            raise UserError("A tree needs nodes, and each parent must be a node's index or -1.")
        owners, self.groups, self.group_sizes = np.unique(
            self.parents, return_inverse=True, return_counts=True
        )
        slots = np.arange(self.group_sizes.max()) < self.group_sizes[:, None]
        self.members = np.full(slots.shape, self.size, np.int32)
        self.members[slots] = self.groups.argsort(kind="stable")
        self.children = np.full(self.size, -1, np.int32)
        self.children[owners[1:]] = np.arange(1, len(owners))

        above = np.r_[np.where(self.parents < 0, self.size, self.parents), self.size]
        levels = [np.arange(self.size)]
        while (above[levels[-1]] < self.size).any():
            levels.append(above[levels[-1]])
            if len(levels) > len(owners):
                raise UserError(f"The tree has a cycle through node {levels[-1].min()}.")
        self.paths = np.stack(levels, axis=1).astype(np.int32)

    @functools.cached_property
    def siblings_on_paths(self) -> Int[np.ndarray, "nodes depth"]:
        """The size of each group along each path, and 0 on padding."""
        return np.r_[self.group_sizes[self.groups], 0][self.paths].astype(np.int32)


def _take(logits: Array, nodes: ArrayLike, padding: float) -> Array:
    taken = jnp.take(logits, nodes, axis=-1, mode="fill", fill_value=padding)
    return taken.astype(jnp.float32)


def path_log_probability(
    tree: WordTree, logits: Float[Array, "... nodes"], label: Int[Array, ""]
) -> Float[Array, "..."]:
    """The logarithm of one node's absolute probability. Its negative is the class loss.

    Only the groups along the node's path are read, so all others get exactly no gradient.
    """
    path, sizes = jnp.asarray(tree.paths)[label], jnp.asarray(tree.siblings_on_paths)[label]
    # The groups of the path, laid end to end.
    places, ends = jnp.arange(tree.siblings_on_paths.sum(axis=1).max()), jnp.cumsum(sizes)
    level = (places[:, None] >= ends).sum(axis=1)
    group = jnp.asarray(tree.groups).take(path.take(level, mode="clip"), mode="clip")
    place_in_group = places - (ends - sizes).take(level, mode="clip")
    nodes = jnp.where(
        places < ends[-1], jnp.asarray(tree.members)[group, place_in_group], tree.size
    )

    rivals = _take(logits, nodes, 0)[..., None, :]
    # A level of padding has no rivals. It borrows one, to stay finite, and is dropped below.
    in_level = (level == jnp.arange(len(path))[:, None]) | ((sizes == 0)[:, None] & (places == 0))
    normalisers = jax.nn.logsumexp(jnp.where(in_level, rivals, -jnp.inf), axis=-1)
    return jnp.where(sizes > 0, _take(logits, path, 0) - normalisers, 0).sum(axis=-1)


def conditional_log_probabilities(
    tree: WordTree, logits: Float[Array, "... nodes"], nodes: Sequence[int] | None = None
) -> Float[Array, "... chosen"]:
    """log P(node | parent) for the chosen nodes, by default all. Only their groups are read."""
    chosen = np.arange(tree.size) if nodes is None else np.asarray(nodes)
    groups, group_of = np.unique(tree.groups[chosen], return_inverse=True)
    # Groups of about one size are padded alike and done together, which at most doubles the work.
    widths = 2 ** np.ceil(np.log2(tree.group_sizes[groups])).astype(int)
    normalisers = [
        jax.nn.logsumexp(_take(logits, tree.members[groups[widths == width], :width], -jnp.inf), -1)
        for width in np.unique(widths)
    ]
    place = widths.argsort(kind="stable").argsort()[group_of]
    return _take(logits, chosen, 0) - jnp.concatenate(normalisers, axis=-1).take(place, axis=-1)


def absolute_probabilities(
    tree: WordTree, logits: Float[Array, "... nodes"], nodes: Sequence[int] | None = None
) -> Float[Array, "... chosen"]:
    """The probability of each chosen node, by default all. It includes the node's descendants."""
    paths = tree.paths if nodes is None else tree.paths[np.asarray(nodes)]
    needed = np.unique(paths[paths < tree.size])
    steps = conditional_log_probabilities(tree, logits, needed.tolist())
    places = np.searchsorted(needed, paths)  # Padding lands past the end.
    return jnp.exp(sum(_take(steps, level, 0) for level in places.T))


def descend(
    tree: WordTree, logits: Float[Array, "... nodes"], threshold: ArrayLike = 0.5
) -> tuple[Int[Array, "..."], Float[Array, "..."]]:
    """The node to predict, and its absolute probability.

    From the top, it takes the likeliest child for as long as that keeps the probability above
    `threshold`. The likeliest top node is taken in any case.
    """
    members, children = jnp.asarray(tree.members), jnp.asarray(tree.children)
    shape = logits.shape[:-1]
    node, probability, group = (
        jnp.zeros(shape, jnp.int32),
        jnp.ones(shape),
        jnp.zeros(shape, jnp.int32),
    )
    for level in range(tree.paths.shape[1]):
        options = members[jnp.maximum(group, 0)]
        values = jnp.take_along_axis(logits, options, -1, mode="fill", fill_value=-jnp.inf)
        shares = jax.nn.softmax(values.astype(jnp.float32))
        best = jnp.take_along_axis(options, shares.argmax(axis=-1, keepdims=True), -1)[..., 0]
        deeper = probability * shares.max(axis=-1)
        goes = (group >= 0) & ((deeper > threshold) | (level == 0))
        node, probability = jnp.where(goes, best, node), jnp.where(goes, deeper, probability)
        group = jnp.where(goes, children[best], -1)
    return node, probability
