import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect.nets.layers import Affine, BatchNorm, L2Norm, Local
from detect.nets.pooling import max_pool

RNG = np.random.default_rng(0)


def value_and_pullback(function, *args):
    value, pullback = jax.vjp(function, *args)
    return value, *pullback(np.random.default_rng(1).normal(size=value.shape).astype(np.float32))


@pytest.mark.parametrize("shape", [(6, 8), (7, 5)])
@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [
        (2, 2, (0, 1)),
        (2, 2, (0, 0)),
        (2, 1, (0, 1)),
        (3, 1, (1, 1)),
        (3, 2, (1, 1)),
        (3, 3, (1, 1)),
    ],
)
def test_pooling_agrees_with_flax_ties_included(shape, size, stride, padding):
    x = RNG.integers(-4, 0, (2, *shape, 3)).astype(np.float32)
    ours = functools.partial(max_pool, size=size, stride=stride, padding=padding)
    expected = value_and_pullback(
        lambda x: nn.max_pool(x, (size,) * 2, (stride,) * 2, [padding] * 2), x
    )
    assert_allclose(ours(x), expected[0])
    for actual, reference in zip(value_and_pullback(ours, x), expected, strict=True):
        assert_allclose(actual, reference, atol=1e-6)


def test_pooling_before_scaling_changes_nothing():
    arguments = (
        RNG.normal(size=(2, 5, 6, 3)).astype(np.float32),
        np.float32([2, -1, 0.5]),
        np.ones(3, "f"),
    )
    early = value_and_pullback(lambda x, *affine: Affine(*affine).pooled(x, max_pool), *arguments)
    late = value_and_pullback(lambda x, *affine: max_pool(Affine(*affine)(x)), *arguments)
    for actual, reference in zip(early, late, strict=True):
        assert_allclose(actual, reference, atol=1e-5)


def test_batch_norm_learns_unless_it_is_frozen():
    x = RNG.normal(3, 2, (8, 4, 4, 2)).astype(np.float32)
    start = BatchNorm().init(jax.random.key(0), x)
    normalise, changed = BatchNorm().apply(start, x, mutable=["stats"])
    assert_allclose(normalise(x), (x - x.mean((0, 1, 2))) / x.std((0, 1, 2)), atol=1e-4)
    assert_allclose(changed["stats"]["mean"], 0.1 * x.mean((0, 1, 2)), rtol=1e-5)
    normalise, changed = BatchNorm().apply(start | {"frozen": start["stats"]}, x, mutable=["stats"])
    assert_allclose(normalise(x), x, rtol=1e-4)
    assert not changed["stats"]["mean"].any()


def test_l2_norm_starts_at_twenty_and_survives_a_zero_vector():
    x = np.float32([[[[3, 4], [0, 0]]]])
    apply = functools.partial(L2Norm().apply, L2Norm().init(jax.random.key(0), x))
    y, gradient = value_and_pullback(apply, x)
    assert_allclose(y[0, 0], [[12, 16], [0, 0]], rtol=1e-6)
    assert np.isfinite(gradient).all()


def test_a_local_layer_agrees_with_a_loop():
    x = RNG.normal(size=(1, 3, 4, 2)).astype(np.float32)
    params = {"kernel": RNG.normal(size=(3, 4, 18, 5)), "bias": RNG.normal(size=(3, 4, 5))}
    actual = Local(5, 3, 1, 1).apply({"params": params}, x)[0]
    padded = np.pad(x[0], [(1, 1), (1, 1), (0, 0)])
    for i, j in np.ndindex(3, 4):
        patch = padded[i : i + 3, j : j + 3].transpose(2, 0, 1).ravel()
        assert_allclose(
            actual[i, j], patch @ params["kernel"][i, j] + params["bias"][i, j], atol=1e-5
        )


def test_a_pooling_window_may_have_more_places_than_a_byte_counts():
    x = np.arange(144, dtype=np.float32).reshape(1, 12, 12, 1)
    gradient = jax.grad(lambda x: max_pool(x, size=12, stride=12, padding=(0, 0)).sum())(x)
    assert np.flatnonzero(gradient).tolist() == [143]
