"""The translator and the suppression around ONNX's operator, each against JAX itself."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from detect import UserError, ops
from detect.inference.onnx_runtime import session
from detect.interop.onnx.graph import Graph
from detect.interop.onnx.model import to_model
from detect.interop.onnx.suppression import batched_nms
from detect.interop.onnx.translation import translate
from detect.nets.pooling import max_pool, window_taps

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(3, 6, 8, 4)).astype(np.float32)
KERNEL = RNG.normal(size=(3, 2, 2, 6)).astype(np.float32)
LOCAL = RNG.normal(size=(6, 8, 4, 5)).astype(np.float32)


def translated(function, example):
    graph = Graph("images", example.shape[1:], example.dtype)
    model = to_model(graph, translate(graph, function))
    onnx.checker.check_model(model, full_check=True)
    return model


def run(model, inputs):
    return session(model.SerializeToString()).run(None, {"images": inputs})


def convolve(x):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, KERNEL, (1, 2), [(2, 1), (0, 1)], None, (2, 1), layout, 2)


def indices(x):
    """Returns indices from -9 to 9, so that some count from the end and some are out of range."""
    return jnp.int32(4 * x).clip(-9, 9)


FUNCTIONS = {
    "convolution": convolve,
    "arithmetic on a stored order": lambda x: jnp.tanh(convolve(x) * np.arange(6) - 1) ** 3 / 2,
    "activations": lambda x: jax.nn.relu(x) + jax.nn.leaky_relu(x, 0.3) + jax.nn.sigmoid(-x),
    "comparisons": lambda x: jnp.where((x > 1) | ~(x != x.max()) | (x <= 0) & (x < -1), x, 7),
    "pool": lambda x: max_pool(x, 3, 2, (0, 1)),
    "transposes": lambda x: convolve(x).transpose(0, 2, 3, 1).swapaxes(1, 2),
    "concatenation": lambda x: jnp.concatenate([max_pool(x), x[:, :3, :4, 1:]], axis=-1),
    "windows": lambda x: jnp.stack(window_taps(jnp.pad(x, [(0, 0), *[(1, 2)] * 3]), 2, 2), -1),
    "foldings": lambda x: ops.reorg(x) - 2 * ops.space_to_depth(x),
    "repeat": lambda x: x.repeat(2, axis=1).repeat(3, axis=2),
    "local product": lambda x: jnp.einsum("nhwp,hwpf->nhwf", x, LOCAL),
    "product of inputs": lambda x: jnp.einsum("nhwc,nhvc->nwv", x, x + 1),
    "reductions": lambda x: jax.nn.logsumexp(x, 1) + x.mean(1) * x.min(1) + x.argmax(1),
    "take with fill": jax.vmap(lambda x: x.take(indices(x[0, :2]), 1, mode="fill", fill_value=5)),
    "take along": jax.vmap(lambda x: jnp.take_along_axis(x, indices(x), 1, "fill", -3)),
    "clamped indexing": jax.vmap(lambda x: jnp.asarray(LOCAL)[indices(x[0]), :, indices(x[1])]),
    "a long constant": lambda x: x.sum((1, 2, 3))[:, None] + np.full(5000, 2, np.float32),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_graph_computes_what_jax_does_at_any_batch_size(name):
    function = FUNCTIONS[name]
    model = translated(lambda x: {"y": function(x)}, FEATURES)
    expected = jax.jit(function)(FEATURES)
    assert_allclose(run(model, FEATURES)[0], expected, rtol=1e-5, atol=1e-5, strict=True)
    assert run(model, FEATURES[:1])[0].shape == (1, *expected.shape[1:])


def test_feature_maps_stay_channels_first_between_layers():
    def layers(x):
        x = jax.nn.leaky_relu(convolve(x) * np.arange(6, dtype="f"), 0.1)
        jnp.exp(x)  # Nothing reads this.
        return {"y": max_pool(x)}

    operators = [node.op_type for node in translated(layers, FEATURES).graph.node]
    assert operators == [
        "Transpose",
        "Conv",
        "Mul",
        "LeakyRelu",
        "MaxPool",
        "Transpose",
        "Identity",
    ]


def test_a_constant_is_stored_once():
    model = translated(lambda x: {"y": (x + FEATURES[:1]) * FEATURES[:1].copy()}, FEATURES)
    assert len(model.graph.initializer) == 1


@pytest.mark.parametrize(
    ("function", "name"),
    [(jnp.sin, "sin"), (lambda x: lax.pad(x, 0.0, [(0, 0, 0), *[(0, 0, 1)] * 3]), "pad between")],
)
def test_an_unsupported_primitive_is_named(function, name):
    with pytest.raises(UserError, match=f"JAX's {name}.*--format=stablehlo"):
        translated(lambda x: {"y": function(x)}, FEATURES)


SCORES = {
    "by class": lambda rows: (rows[..., 4:8], None),
    "by named class": lambda rows: (
        rows[..., 4:8],
        0 * jnp.int32(rows[:, 0, :4]) + jnp.arange(5, 1, -1),
    ),
    "one label per box": lambda rows: (rows[..., 4], jnp.int32(rows[..., 8])),
    "no labels": lambda rows: (rows[..., 4], None),
}


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize(
    "changes",
    [
        {"max_detections": 12, "score_threshold": 0.25},
        {"max_candidates": 9},
        {"across_classes": True, "max_candidates": 25, "max_detections": 300},
    ],
    ids=["cut", "few candidates", "across classes"],
)
def test_suppression_is_exactly_that_of_ops_even_with_ties(kind, changes):
    rng = np.random.default_rng(1)
    corners = rng.uniform(0, 0.3, (3, 60, 2))
    sides = rng.uniform(0.2, 0.6, (3, 60, 2)) * (np.arange(60) % 15 > 0)[:, None]
    scores = rng.integers(0, 9, (3, 60, 4)) / 8 * np.array([1, 0, 1])[:, None, None]
    rows = np.dstack([corners, corners + sides, scores, rng.integers(0, 6, (3, 60))]).astype("f")
    settings = ops.nms.__kwdefaults__ | changes

    def with_(nms):
        return lambda rows: nms(rows[..., :4], *SCORES[kind](rows))._asdict()

    model = translated(with_(functools.partial(batched_nms, classes=6, **settings)), rows)
    expected = jax.jit(with_(jax.vmap(functools.partial(ops.nms, **settings))))(rows)
    assert (expected["labels"] >= 0).any(axis=1).tolist() == [True, False, True]
    for batch in (slice(None), slice(1, 2)):
        for output, actual in zip(model.graph.output, run(model, rows[batch]), strict=True):
            assert_array_equal(actual, np.asarray(expected[output.name])[batch], strict=True)
