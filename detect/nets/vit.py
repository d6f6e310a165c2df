"""Vision transformers (Dosovitskiy et al., 2021) as backbones."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from detect.errors import UserError, suggest
from detect.nets.layers import IMAGENET_MEAN, IMAGENET_STD, FeatureMap, FeatureMaps, standardise
from detect.nets.transformer import Block
from detect.ops.folding import space_to_depth

PATCH = 16
HEAD_WIDTH = 64
POSITIONS = 37
"""The side of DINOv2's grid of position embeddings. They are resized to the input's grid."""
SIZES = {"tiny": (192, 12), "small": (384, 12), "base": (768, 12), "large": (1024, 24)}
"""The width and the depth of a plain ViT."""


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
        x = standardise(images, self.mean, self.std)
        return _transformer(self, x, self.width, self.taps, POSITIONS, layer_scale=True)


class ViT(nn.Module):
    """timm's plain ViT. Its feature map joins three blocks of the last third, as DINOv2's does.

    Attributes:
        size: A key of `SIZES`.
        positions: The side of the grid of position embeddings: 24 for weights trained at 384.
        mean: Subtracted from RGB in 0 to 255. The default suits timm's augreg weights.
        std: Divides the difference.
    """

    size: str = "small"
    positions: int = 14
    mean: Sequence[float] = (127.5,) * 3
    std: Sequence[float] = (127.5,) * 3

    @nn.compact
    def __call__(self, images: FeatureMap, keys: Array | None = None) -> FeatureMaps:
        if self.size not in SIZES:
            raise UserError(f"ViT has no size {self.size!r}. {suggest(str(self.size), SIZES)}")
        width, depth = SIZES[self.size]
        x, taps = standardise(images, self.mean, self.std), [depth * n // 6 for n in (4, 5, 6)]
        return _transformer(self, x, width, taps, self.positions, layer_scale=False)


def _transformer(
    owner: nn.Module, x: FeatureMap, width: int, taps: Sequence[int], side: int, layer_scale: bool
) -> FeatureMaps:
    dtype, padding = x.dtype, [(0, -length % PATCH) for length in x.shape[1:3]]
    x = space_to_depth(jnp.pad(x, [(0, 0), *padding, (0, 0)]), PATCH)
    x = nn.Dense(width, dtype=dtype, name="stem")(x)
    n, rows, columns, _ = x.shape

    init = nn.initializers.normal(0.02)
    positions = owner.param("stem_positions", init, (side, side, width))
    class_token = jnp.broadcast_to(owner.param("stem_token", init, (width,)), (n, 1, width))
    x += jax.image.resize(positions, (rows, columns, width), "cubic")
    x = jnp.hstack([class_token, x.reshape(n, -1, width)])

    norm, tapped = nn.LayerNorm(dtype=dtype, name="norm"), []
    shape = dtype, width // HEAD_WIDTH, 4 * width
    for block in range(1, max(taps) + 1):
        x = Block(*shape, layer_scale=layer_scale, name=f"block{block}")(x)
        if block in taps:
            tapped.append(norm(x[:, 1:]).reshape(n, rows, columns, width))
    x = jnp.concatenate(tapped, axis=-1)
    return {PATCH // 2: x.repeat(2, axis=1).repeat(2, axis=2), PATCH: x}
