"""A vision transformer (Dosovitskiy et al., 2021) as a backbone, with DINOv2's architecture."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from detect.errors import UserError
from detect.nets.layers import IMAGENET_MEAN, IMAGENET_STD, FeatureMap, FeatureMaps, standardise
from detect.ops.folding import space_to_depth

PATCH = 16
HEAD_WIDTH = 64
POSITIONS = 37
"""The side of the grid of position embeddings. They are resized to the input's grid."""

Tokens = Float[Array, "n tokens width"]


class _Block(nn.Module):
    """A transformer block. Residual sums and norms are in float32, and products in `dtype`."""

    dtype: jnp.dtype

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        width = x.shape[-1]

        def dense(x: Tokens, units: int, name: str) -> Tokens:
            return nn.Dense(units, dtype=self.dtype, name=name)(x)

        def gain(name: str) -> Array:
            return self.param(name, nn.initializers.constant(0.1), (width,))

        y = dense(nn.LayerNorm(name="attention_norm")(x), 3 * width, "qkv")
        x += gain("attention_gain") * dense(_attend(y), width, "attention_out")
        y = dense(nn.LayerNorm(name="mlp_norm")(x), 4 * width, "mlp_in")
        y *= (1 + lax.erf(y * 0.5**0.5)) / 2
        return x + gain("mlp_gain") * dense(y, width, "mlp_out")


def _attend(qkv: Float[Array, "n tokens 3*width"]) -> Tokens:
    heads = qkv.reshape(*qkv.shape[:2], -1, HEAD_WIDTH).swapaxes(1, 2)
    queries, keys, values = jnp.split(heads, 3, axis=1)
    logits = jnp.einsum(
        "nhqc,nhkc->nhqk", queries * HEAD_WIDTH**-0.5, keys, preferred_element_type=jnp.float32
    )
    mixed = nn.softmax(logits).astype(qkv.dtype) @ values
    return mixed.swapaxes(1, 2).reshape(*qkv.shape[:2], -1)


class DINOv2(nn.Module):
    """ViT-S for the weights of Oquab et al., 2024. Stride 8 is the stride 16 output, upsampled.

    Attributes:
        width: The width of each token, a multiple of 64.
        taps: The blocks whose tokens make up the feature map. The last one ends the network.
        mean: Subtracted from RGB in 0 to 255.
        std: Divides the difference.
    """

    width: int = 384
    taps: Sequence[int] = (8, 10, 12)
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD

    @nn.compact
    def __call__(self, images: FeatureMap, keys: Array | None = None) -> FeatureMaps:
        if self.width % HEAD_WIDTH or min(self.taps, default=0) < 1:
            raise UserError(
                f"DINOv2 needs a width that is a multiple of {HEAD_WIDTH}, and taps that count "
                f"blocks from 1. It has {self.width} and {list(self.taps)}."
            )
        padding = [(0, -side % PATCH) for side in images.shape[1:3]]
        x = jnp.pad(standardise(images, self.mean, self.std), [(0, 0), *padding, (0, 0)])
        x = nn.Dense(self.width, dtype=images.dtype, name="stem")(space_to_depth(x, PATCH))
        n, rows, columns, width = x.shape

        init = nn.initializers.normal(0.02)
        positions = self.param("stem_positions", init, (POSITIONS, POSITIONS, width))
        class_token = jnp.broadcast_to(self.param("stem_token", init, (width,)), (n, 1, width))
        x += jax.image.resize(positions, (rows, columns, width), "cubic")
        x = jnp.hstack([class_token, x.reshape(n, -1, width)])

        norm, tapped = nn.LayerNorm(dtype=images.dtype, name="norm"), []
        for block in range(1, max(self.taps) + 1):
            x = _Block(images.dtype, name=f"block{block}")(x)
            if block in self.taps:
                tapped.append(norm(x[:, 1:]).reshape(n, rows, columns, width))
        x = jnp.concatenate(tapped, axis=-1)
        return {PATCH // 2: x.repeat(2, axis=1).repeat(2, axis=2), PATCH: x}
