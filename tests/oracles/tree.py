import numpy as np


def random_parents(rng, size):
    """Draws a forest whose nodes are in random order."""
    names = rng.permutation(size)
    parents = np.full(size, -1)
    for node in range(2, size):
        parents[names[node]] = names[rng.integers(rng.integers(node) + 1)]
    return parents


def conditional(parents, logits, node):
    siblings = np.float64(logits)[np.asarray(parents) == parents[node]]
    return np.exp(logits[node] - siblings.max()) / np.exp(siblings - siblings.max()).sum()


def absolute(parents, logits, node):
    if node == -1:
        return 1.0
    return conditional(parents, logits, node) * absolute(parents, logits, parents[node])


def descend(parents, logits, threshold, node=-1):
    children = np.flatnonzero(np.asarray(parents) == node)
    if len(children):
        best = children[np.argmax(logits[children])]
        if node == -1 or absolute(parents, logits, best) > threshold:
            return descend(parents, logits, threshold, best)
    return node
