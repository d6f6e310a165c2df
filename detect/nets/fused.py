"""Two backbones as one."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from detect.nets.layers import FeatureMap, FeatureMaps
from detect.nets.resnet import DetrResNet50
from detect.nets.vit import PATCH, DINOv2

TOKEN_SCALE = 0.1
"""It brings the normalised tokens down to the size of the ResNet's features."""


class DetrDINOv2(DetrResNet50):
    """DETR's ResNet-50, with DINOv2's tokens as further channels at stride 16."""

    @nn.compact
    def __call__(self, images: FeatureMap, keys: Array | None = None) -> FeatureMaps:
        features = super().__call__(images, keys)
        tokens = DINOv2(mean=self.mean, std=self.std, name="vit")(images, keys)[PATCH]
        joined = [features[PATCH], TOKEN_SCALE * tokens]
        return features | {PATCH: jnp.concatenate(joined, axis=-1)}
