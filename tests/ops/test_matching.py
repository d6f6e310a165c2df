import functools
import itertools

import jax
import numpy as np
import pytest

from detect import ops
from tests.oracles import ssd as oracle
from tests.oracles.boxes import atss, random_boxes


@pytest.mark.parametrize(
    ("name", "grid"),
    # Equal distance IoUs of unequal boxes need not round alike, so that matcher gets no grid.
    [*itertools.product(["match_bipartite", "match_best"], [None, 4, 8]), ("match_nearest", None)],
)
def test_matching_agrees_with_a_loop_over_real_boxes(name, grid):
    rng = np.random.default_rng(grid or 0)
    priors = random_boxes(rng, 24, grid)
    boxes = np.stack([random_boxes(rng, 10, grid) for _ in range(40)])
    # Padding is anywhere and holds plausible boxes, so a leak shows. The first image is empty.
    masks = rng.random((40, 10)) < np.linspace(0, 1, 40)[:, None]

    matches = jax.jit(jax.vmap(getattr(ops, name), (None, 0, 0)))(priors, boxes, masks)

    for index, positive, padded, mask in zip(*jax.device_get(matches), boxes, masks, strict=True):
        expected = getattr(oracle, name)(priors, padded[mask])
        actual = {p: index[p] for p in np.flatnonzero(positive)}
        assert actual == {p: np.flatnonzero(mask)[b] for p, b in expected.items()}


def test_nearest_matching_breaks_ties_low_and_reaches_a_disjoint_box():
    priors, twins = np.float32([[0, 0, 0.5, 0.5]] * 3), np.float32([[0.8, 0.8, 1, 1]] * 2)
    index, positive = ops.match_nearest(priors, twins, np.ones(2, bool), count=2)
    assert (index[:2].tolist(), positive.tolist()) == ([0, 0], [True, True, False])
    assert ops.match_nearest(priors, twins, np.ones(2, bool), count=9)[1].all()


def test_only_bipartite_matching_gives_twins_a_prior_each():
    priors = np.float32([[0, 0, 0.5, 0.5], [0, 0, 1, 1]])
    twins, mask = np.float32([[0, 0, 0.2, 0.2]] * 2), np.ones(2, bool)
    index, positive = ops.match_bipartite(priors, twins, mask)
    assert (index.tolist(), positive.tolist()) == ([0, 1], [True, True])
    index, positive = ops.match_best(priors, twins, mask)
    assert (index[0], positive.tolist()) == (1, [True, False])


@pytest.mark.parametrize("ratio", [0.5, 3.0])
@pytest.mark.parametrize("positives", [0, 1, 7, 20, 40])
def test_mining_agrees_with_a_sort_when_losses_tie(positives, ratio):
    rng = np.random.default_rng(positives)
    losses, positive = rng.integers(0, 5, 40).astype(np.float32), rng.permutation(40) < positives
    mined = jax.jit(ops.mine_hard_negatives)(losses, positive, negatives_per_positive=ratio)
    expected = oracle.hardest(losses, np.flatnonzero(~positive), int(ratio * positives))
    assert set(np.flatnonzero(mined)) == set(expected)


@pytest.mark.parametrize("objects", [0, 1, 6])
def test_atss_agrees_with_a_loop(objects):
    rng = np.random.default_rng(objects)
    levels, boxes = [random_boxes(rng, count) for count in (90, 30, 4)], random_boxes(rng, 8)
    match = functools.partial(ops.match_atss, level_sizes=(90, 30, 4), aspect_ratio=1.5)
    index, positive = jax.jit(match)(np.concatenate(levels), boxes, np.arange(8) < objects)
    expected = atss(levels, boxes[:objects], 9, 1.5)
    assert {row: index[row] for row in np.flatnonzero(positive)} == expected
    assert bool(expected) == bool(objects)
