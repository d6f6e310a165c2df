import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect.engine import devices
from detect.nets import convolution
from tests.nets.test_layers import value_and_pullback

pytestmark = pytest.mark.optimised

LAYOUT = "NHWC", "HWIO", "NHWC"


def plain(x, kernel, stride=1, padding=1, dilation=1):
    widths = [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride,) * 2, widths, None, (dilation,) * 2, LAYOUT
    )


def assert_same_with_gradients(ours, theirs, shape, size, filters=5):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=s).astype("f") for s in (shape, (size, size, shape[-1], filters)))
    actual, expected = (
        jax.jit(functools.partial(value_and_pullback, f))(x, kernel) for f in (ours, theirs)
    )
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b, atol=2e-5 * np.abs(b).max())


@pytest.mark.parametrize("sides", [(8, 4), (5, 11), (1, 2)])
def test_winograd_is_the_plain_convolution(sides):
    def winograd(x, kernel):
        return convolution.winograd(x, convolution.winograd_kernel(kernel))

    assert_same_with_gradients(winograd, plain, (2, *sides, 64), 3)


def test_dilated_winograd_is_the_dilated_convolution():
    def winograd(x, kernel):
        return convolution.dilated_winograd(x, convolution.winograd_kernel(kernel), 3)

    dilated = functools.partial(plain, padding=3, dilation=3)
    assert_same_with_gradients(winograd, dilated, (2, 7, 14, 8), 3)


@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [(1, 1, 0), (1, 2, 0), (1, 1, 1), (3, 2, 1), (3, 2, 0), (3, 3, 2)],
)
def test_im2col_is_the_plain_convolution(size, stride, padding):
    ours, theirs = (
        functools.partial(f, stride=stride, padding=padding)
        for f in (convolution.im2col_conv, plain)
    )
    assert_same_with_gradients(ours, theirs, (2, 7, 10, 3), size)


def test_zero_channels_change_nothing():
    def padded(x, kernel):
        x, kernel = convolution.pad_channels(x, kernel)
        assert x.shape[-1] == 8
        return plain(x, kernel)

    assert_same_with_gradients(padded, plain, (2, 7, 10, 3), 3)


def test_only_large_ordinary_layers_on_a_cpu_leave_xlas_convolution(monkeypatch):
    def is_xlas(batch=8, channels=64, dilation=1, groups=1, dtype="float32"):
        options = {"feature_group_count": groups, "rhs_dilation": (dilation,) * 2}
        program = jax.make_jaxpr(
            lambda x, kernel: convolution.convolve(
                x, kernel, (1, 1), [(1, 1)] * 2, dimension_numbers=LAYOUT, **options
            )
        )(
            jax.ShapeDtypeStruct((batch, 32, 32, channels), dtype),
            jax.ShapeDtypeStruct((3, 3, channels // groups, 64), dtype),
        )
        return "conv_general_dilated" in str(program)

    assert not is_xlas()
    assert is_xlas(channels=3) and is_xlas(dilation=2) and is_xlas(groups=2)
    assert is_xlas(dtype="bfloat16") and is_xlas(*jax.export.symbolic_shape("batch"))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert is_xlas()


def test_bfloat16_products_round_their_inputs_in_both_directions():
    rng = np.random.default_rng(0)
    x, kernel, cotangent = (rng.random(s, "f") for s in [(1, 3, 4, 8), (1, 1, 8, 5), (1, 3, 4, 5)])
    with devices.matmul_precision("bfloat16_products"):
        y, backward = jax.vjp(lambda *pair: convolution.im2col_conv(*pair, 1, 0), x, kernel)
        results = y, *backward(cotangent)
    a, b, g = (np.float32(one.astype(jnp.bfloat16)) for one in (x, kernel[0, 0], cotangent))
    expected = a @ b, g @ b.T, np.einsum("nhwc,nhwf->cf", a, g)[None, None]
    for result, wanted in zip(results, expected, strict=True):
        assert_allclose(result, wanted, rtol=1e-5, strict=True)
    assert np.abs(y - x @ kernel[0, 0]).max() > 1e-3


def test_a_depthwise_convolution_is_xlas():
    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=shape)) for shape in [(2, 6, 9, 4), (5, 5, 1, 4)])
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": 4}
    expected = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", **layout)
    np.testing.assert_allclose(convolution.depthwise_conv(x, kernel), expected, atol=1e-5)
