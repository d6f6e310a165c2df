"""A vision transformer (Dosovitskiy et al., 2021) as a backbone, with DINOv2's architecture."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from detect.errors import UserError
from detect.nets.layers import IMAGENET_MEAN, IMAGENET_STD, FeatureMap, FeatureMaps, standardise
from detect.nets.transformer import Block
from detect.ops.folding import space_to_depth

PATCH = 16
HEAD_WIDTH = 64
POSITIONS = 37
"""The side of the grid of position embeddings. They are resized to the input's grid."""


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
        shape = images.dtype, width // HEAD_WIDTH, 4 * width
        for block in range(1, max(self.taps) + 1):
            x = Block(*shape, layer_scale=True, name=f"block{block}")(x)
            if block in self.taps:
                tapped.append(norm(x[:, 1:]).reshape(n, rows, columns, width))
        x = jnp.concatenate(tapped, axis=-1)
        return {PATCH // 2: x.repeat(2, axis=1).repeat(2, axis=2), PATCH: x}
