import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import UserError, ops
from detect.data.trees import read_tree
from tests.oracles import tree as oracle


@pytest.fixture(scope="module", params=["flat", "chain", "random", "9k"])
def case(request):
    """A tree, two rows of logits, and some nodes to look at."""
    rng = np.random.default_rng(0)
    if request.param == "9k":
        parents = read_tree(
            request.getfixturevalue("reference_data") / "darknet/data/9k.tree"
        ).parents
    else:
        parents = {
            "flat": [-1] * 5,
            "chain": [-1, 0, 1, 2],
            "random": oracle.random_parents(rng, 60),
        }[request.param]
    tree = ops.WordTree(parents)
    nodes = [*rng.permutation(tree.size)[:60], tree.siblings_on_paths.sum(axis=1).argmax()]
    return tree, rng.normal(0, 3, (2, tree.size)).astype(np.float32), np.array(nodes)


def test_probabilities_agree_with_recursion(case):
    tree, logits, nodes = case
    expected = np.array(
        [[oracle.absolute(tree.parents, row, node) for node in nodes] for row in logits]
    )
    absolute = functools.partial(ops.absolute_probabilities, tree)
    along_paths = jax.vmap(functools.partial(ops.path_log_probability, tree), (None, 0), 1)
    assert_allclose(jax.jit(absolute)(logits)[:, nodes], expected, rtol=1e-4, atol=1e-30)
    assert_allclose(
        jax.jit(lambda x: absolute(x, nodes[:3]))(logits), expected[:, :3], rtol=1e-4, atol=1e-30
    )
    assert_allclose(jax.jit(along_paths)(logits, nodes), np.log(expected), atol=1e-4)


def test_siblings_sum_to_their_parent(case):
    tree, logits, _ = case
    probabilities = np.asarray(
        jax.jit(functools.partial(ops.absolute_probabilities, tree))(logits[0])
    )
    sums = np.bincount(tree.parents + 1, probabilities, tree.size + 1)
    inner = np.unique(tree.parents)
    assert_allclose(
        sums[inner + 1], np.append(probabilities, np.float64(1))[inner], rtol=1e-4, atol=1e-30
    )


def test_only_groups_on_the_path_get_a_gradient(case):
    tree, logits, nodes = case
    gradient_of = jax.jit(jax.grad(lambda x, label: -ops.path_log_probability(tree, x, label)))
    for label in nodes[-5:]:
        expected, node = np.zeros(tree.size), label
        while node >= 0:
            for sibling in np.flatnonzero(tree.parents == tree.parents[node]):
                expected[sibling] = oracle.conditional(tree.parents, logits[0], sibling) - (
                    sibling == node
                )
            node = tree.parents[node]
        gradient = np.asarray(gradient_of(logits[0], label))
        assert_allclose(gradient, expected, atol=1e-5)
        assert not gradient[expected == 0].any()


def test_descent_agrees_with_recursion(case):
    tree, logits, _ = case
    descend = jax.jit(functools.partial(ops.descend, tree))
    for threshold in (0.0, 0.1, 0.5, 0.9, 1.0):
        for row, node, probability in zip(logits, *descend(logits, threshold), strict=True):
            assert node == oracle.descend(tree.parents, row, threshold)
            assert_allclose(probability, oracle.absolute(tree.parents, row, int(node)), rtol=1e-4)


def test_the_threshold_applies_to_the_path_as_in_the_paper():
    tree, logits = ops.WordTree([-1, -1, 0, 0]), np.log(np.float32([0.8, 0.2, 0.8, 0.2]))
    assert [ops.descend(tree, logits, threshold)[0] for threshold in (0.6, 0.7, 0.9)] == [2, 0, 0]


def test_darknets_tree_has_its_known_shape(reference_data):
    tree = ops.WordTree(read_tree(reference_data / "darknet/data/9k.tree").parents)
    assert (tree.members.shape, tree.paths.shape) == ((1846, 149), (9418, 17))
    assert ((tree.children < 0).sum(), tree.group_sizes[0]) == (7573, 4)


@pytest.mark.parametrize("parents", [[-1, 2, 1], [0], [-1, 5], []])
def test_an_invalid_tree_is_refused(parents):
    with pytest.raises(UserError):
        ops.WordTree(parents)
