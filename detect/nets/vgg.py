"""VGG-16 (Simonyan and Zisserman, 2015) as a backbone."""

from collections.abc import Sequence

import flax.linen as nn
from jaxtyping import Array, Float

from detect.nets.layers import IMAGENET_MEAN, IMAGENET_STD, FeatureMaps, conv, standardise
from detect.nets.pooling import max_pool

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
"""Each stage's filters, and its number of convolutions."""


class VGG16(nn.Module):
    """Returns feature maps by stride: conv4_3 at stride 8, and the last layer at stride 16.

    Attributes:
        fc: Whether SSD's dilated fc6 and its fc7 follow conv5_3.
        mean: Subtracted from RGB in 0 to 255.
        std: Divides the difference.
    """

    fc: bool = True
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD

    @nn.compact
    def __call__(self, images: Float[Array, "n h w 3"], keys: Array | None = None) -> FeatureMaps:
        x, features = standardise(images, self.mean, self.std), {}
        for stage, (filters, depth) in enumerate(STAGES, 1):
            for layer in range(1, depth + 1):
                x = conv(x, filters, 3, name=f"conv{stage}_{layer}")
                x = x if layer == depth else nn.relu(x)
            features[2 ** (stage - 1)] = nn.relu(x)
            # ReLU commutes with a maximum, so it is applied to the smaller, pooled feature map.
            x = nn.relu(max_pool(x))
        if self.fc:
            x = max_pool(features[16], 3, 1, (1, 1))
            x = nn.relu(conv(x, 1024, 3, dilation=6, name="fc6"))
            features[16] = nn.relu(conv(x, 1024, 1, name="fc7"))
        return features
