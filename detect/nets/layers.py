"""The layers that the networks share. Each computes in the dtype of its input."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from detect.nets.convolution import convolve, is_export
from detect.nets.pooling import window_taps
from detect.structures import DEVICE_AXIS

FeatureMap = Float[Array, "n h w c"]
FeatureMaps = dict[int, FeatureMap]
"""What a backbone returns: its last feature map at each stride."""

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


def scaled_normal(gain: float) -> Callable[..., Array]:
    """Returns the initialiser with variance gain / fan-in. A gain of 2 is He's, and darknet's."""
    return nn.initializers.variance_scaling(gain, "fan_in", "normal")


def standardise(images: FeatureMap, mean: Sequence[float], std: Sequence[float]) -> FeatureMap:
    """Scales RGB from 0 to 255 to what a backbone's weights expect."""
    # An export gets a whole row of each, since onnxruntime is slow to repeat three values.
    row = (images.shape[-2], 1) if is_export(images) else 1
    shift, scale = (np.tile(np.array(x, np.float32), row) for x in (mean, std))
    return ((images - shift) / scale).astype(images.dtype)


def conv(
    x: FeatureMap,
    filters: int,
    size: int,
    *,
    name: str,
    stride: int = 1,
    padding: int | None = None,
    dilation: int = 1,
    **options: Any,
) -> FeatureMap:
    """Applies a square convolution with symmetric padding, which by default preserves the size.

    Flax's "SAME" pads one side more at stride 2, which no imported weights expect.
    """
    options.setdefault("kernel_init", scaled_normal(2.0))
    padding = dilation * (size // 2) if padding is None else padding
    options["conv_general_dilated"] = convolve
    layer = nn.Conv(
        filters, (size, size), stride, padding, 1, dilation, dtype=x.dtype, name=name, **options
    )
    return layer(x)


class Local(nn.Module):
    """A locally connected layer: a kernel and bias for each position, in darknet's order."""

    filters: int
    size: int
    stride: int
    padding: int

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        x = jnp.pad(x, [(0, 0), *[(self.padding, self.padding)] * 2, (0, 0)])
        patches = jnp.stack(window_taps(x, self.size, self.stride), axis=-1)
        patches = patches.reshape(*patches.shape[:3], -1)  # Channel, row, column.
        init = nn.initializers.variance_scaling(2.0, "fan_in", "normal", batch_axis=(0, 1))
        kernel = self.param("kernel", init, (*patches.shape[1:], self.filters))
        bias = self.param("bias", nn.initializers.zeros, (*patches.shape[1:3], self.filters))
        return jnp.einsum("nhwp,hwpf->nhwf", patches, kernel.astype(x.dtype)) + bias.astype(x.dtype)


class L2Norm(nn.Module):
    """L2-normalises the vector at each position, then applies a learned scale to each channel."""

    initial_scale: float = 20.0

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        scale = self.param("scale", nn.initializers.constant(self.initial_scale), x.shape[-1:])
        x32 = x.astype(jnp.float32)
        length_squared = jnp.square(x32).sum(axis=-1, keepdims=True)
        return (x32 * lax.rsqrt(length_squared + 1e-10) * scale).astype(x.dtype)


class Affine(NamedTuple):
    """A gain and a shift for each channel."""

    gain: Float[Array, " c"]
    shift: Float[Array, " c"]

    def __call__(self, x: Array) -> Array:
        return (x * self.gain + self.shift).astype(x.dtype)

    def pooled(self, x: FeatureMap, pool: Callable[[FeatureMap], FeatureMap]) -> FeatureMap:
        """Computes `pool(self(x))` for a max pool, but scales only the pooled values."""
        if is_export(x):  # There it is folded into the convolution.
            return pool(self(x))
        # A maximum commutes with a positive gain. A negative gain needs the minimum.
        sign = jnp.where(self.gain < 0, -1, 1).astype(x.dtype)
        return self(pool(x * sign) * sign)


class BatchNorm(nn.Module):
    """Batch norm, synchronised over all devices. It returns the `Affine` that normalises `x`.

    It uses its running statistics unless the collection "stats" is mutable, and also when it
    appears in the collection "frozen".
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Array) -> Affine:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("stats", "variance", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value

        training = self.is_mutable_collection("stats") and not self.has_variable("frozen", "mean")
        if training and not self.is_initializing():
            x32, axes = x.astype(jnp.float32), tuple(range(x.ndim - 1))
            moments = jnp.stack([x32.mean(axes), jnp.square(x32).mean(axes)])
            mean, mean_square = mean_over_devices(moments)
            variance = jnp.maximum(mean_square - jnp.square(mean), 0)
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            running_variance.value += (1 - self.momentum) * (variance - running_variance.value)

        gain = scale * lax.rsqrt(variance + self.epsilon)
        return Affine(gain, bias - mean * gain)


def mean_over_devices(x: Array) -> Array:
    """Averages over the devices of the training step. Anywhere else it changes nothing."""
    try:
        return lax.pmean(x, DEVICE_AXIS)
    except NameError:  # The axis is unbound.
        return x


def dropout(x: Array, keys: Array, rate: float) -> Array:
    """Applies dropout with one key per example, so that it is independent of the device layout."""
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, x.shape[1:]))(keys)
    return jnp.where(kept, x / (1 - rate), 0)
