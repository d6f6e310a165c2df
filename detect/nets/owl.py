"""OWL-ViT's networks (Minderer et al., 2022): CLIP's two towers, and a head on every patch."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from detect.nets.layers import FeatureMap, FeatureMaps, standardise
from detect.nets.transformer import Block, Tokens, gelu
from detect.ops.boxes import to_corners
from detect.ops.folding import space_to_depth

CLIP_MEAN = (122.7709, 116.7460, 104.0937)
CLIP_STD = (68.5005, 66.6322, 70.3232)
_INIT = nn.initializers.normal(0.02)


class _Tower(nn.Module):
    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp_width: int = 3072
    activation: str = "quick_gelu"
    epsilon: float = 1e-5

    def _norm(self, x: Tokens, name: str) -> Tokens:
        return nn.LayerNorm(self.epsilon, name=name)(x)

    def _blocks(self, x: Tokens, dtype: jnp.dtype, causal: bool = False) -> Tokens:
        shared = dtype, self.heads, self.mlp_width, self.activation, self.epsilon
        block = Block(*shared, causal=causal, parent=None)
        # Jitted, one block is traced in the place of all, which saves seconds at every start.
        init, apply = jax.jit(lambda key, x: block.init(key, x)["params"]), jax.jit(block.apply)
        for number in range(1, self.depth + 1):
            x = apply({"params": self.param(f"block{number}", init, x)}, x)
        return self._norm(x, "norm")


class OwlViT(_Tower):
    """CLIP's image tower, with its class token multiplied into every patch's token.

    Attributes:
        patch: The side of a patch, which is the stride of the one feature map.
        positions: The side of the grid of position embeddings. They are resized to the input's.
        mean: Subtracted from RGB in 0 to 255.
        std: Divides the difference.
    """

    patch: int = 32
    positions: int = 24
    mean: Sequence[float] = CLIP_MEAN
    std: Sequence[float] = CLIP_STD

    @nn.compact
    def __call__(self, images: FeatureMap, keys: Array | None = None) -> FeatureMaps:
        patches = space_to_depth(standardise(images, self.mean, self.std), self.patch)
        x = nn.Dense(self.width, use_bias=False, dtype=images.dtype, name="stem")(patches)
        n, rows, columns, width = x.shape
        positions = self.param("stem_positions", _INIT, (self.positions, self.positions, width))
        class_token = jnp.broadcast_to(self.param("stem_token", _INIT, (width,)), (n, 1, width))
        x += jax.image.resize(positions, (rows, columns, width), "cubic")
        x = jnp.hstack([class_token, x.reshape(n, -1, width)])
        x = self._blocks(self._norm(x, "stem_norm"), images.dtype)
        x = self._norm(x[:, 1:] * x[:, :1], "merged_norm")
        return {self.patch: x.reshape(n, rows, columns, width).astype(images.dtype)}


class TextTower(_Tower):
    """CLIP's text tower. It takes its tokens already embedded, with their positions added.

    Attributes:
        query_width: The width of the result.
    """

    query_width: int = 512

    @nn.compact
    def __call__(self, x: Tokens, ends: Int[Array, " n"]) -> Float[Array, "n query_width"]:
        """Returns a unit vector for each text, from its end token. Later tokens play no part."""
        x = self._blocks(x, x.dtype, causal=True)[jnp.arange(len(x)), ends]
        return _unit(nn.Dense(self.query_width, use_bias=False, name="projection")(x))


class PatchOutputs(NamedTuple):
    """What each patch predicts, in row-major order."""

    logits: Float[Array, "... patches classes"]
    boxes: Float[Array, "... patches 4"]


class OwlHead(nn.Module):
    """Gives each patch one box, and scores its embedding against one query for each class."""

    num_classes: int
    query_width: int

    @nn.compact
    def __call__(self, features: FeatureMaps, keys: Array | None = None) -> PatchOutputs:
        [x] = features.values()
        n, rows, columns, width = x.shape
        x = x.reshape(n, -1, width).astype(jnp.float32)

        queries = self.param("queries", _INIT, (self.query_width, self.num_classes))
        cosines = _unit(nn.Dense(self.query_width, name="embedding")(x)) @ queries
        shift, scale = nn.Dense(1, name="shift")(x), nn.Dense(1, name="scale")(x)
        # This is elu(scale) + 1.
        logits = (cosines + shift) * (jnp.maximum(scale, 0) + jnp.exp(jnp.minimum(scale, 0)))

        for layer in ("box1", "box2"):
            x = gelu(nn.Dense(width, name=layer)(x))
        offsets = nn.Dense(4, precision="highest", name="box3")(x)
        return PatchOutputs(logits, to_corners(nn.sigmoid(offsets + _box_bias(rows, columns))))


def _unit(x: Array) -> Array:
    return x / (jnp.sqrt(jnp.square(x).sum(axis=-1, keepdims=True)) + 1e-6)


def _box_bias(rows: int, columns: int) -> np.ndarray:
    """Returns the logits of boxes of a patch's size, centred on each one's lower right corner."""
    y, x = np.indices((rows, columns)).reshape(2, -1) + 1
    boxes = np.stack([x, y, np.ones_like(x), np.ones_like(y)], axis=1) / ([columns, rows] * 2)
    return np.log((boxes + 1e-4) / (1 - boxes + 1e-4)).astype(np.float32)
