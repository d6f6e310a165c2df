"""ResNets (He et al., 2016) as backbones, with the architecture of torchvision and timm."""

from collections.abc import Sequence

import flax.linen as nn
from jaxtyping import Array

from detect.errors import UserError
from detect.nets.layers import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    BatchNorm,
    FeatureMap,
    FeatureMaps,
    conv,
    standardise,
)
from detect.nets.pooling import max_pool

BLOCKS = {
    18: (2, 2, 2, 2),
    26: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
"""Those of each stage, by the network's depth."""


class _Block(nn.Module):
    filters: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        def conv_bn(x: FeatureMap, filters: int, size: int, stride: int, name: str) -> FeatureMap:
            x = conv(x, filters, size, stride=stride, use_bias=False, name=name)
            return BatchNorm(name=f"{name}_norm")(x)(x)

        width, stride = self.filters, self.stride
        if self.bottleneck:
            layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        else:
            layers = [(width, 3, stride), (width, 3, 1)]
        y = x
        for index, layer in enumerate(layers, 1):
            y = conv_bn(nn.relu(y) if index > 1 else y, *layer, f"conv{index}")
        if x.shape[-1] != y.shape[-1] or stride > 1:
            x = conv_bn(x, y.shape[-1], 1, stride, "shortcut")
        return nn.relu(x + y)


class _ResNet(nn.Module):
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD

    @nn.compact
    def __call__(self, images: FeatureMap, keys: Array | None = None) -> FeatureMaps:
        if self.depth not in BLOCKS:
            raise UserError(f"A ResNet's depth is one of {list(BLOCKS)}, and not {self.depth}.")
        bottleneck = self.depth == 3 * sum(BLOCKS[self.depth]) + 2
        x = standardise(images, self.mean, self.std)
        x = conv(x, 64, 7, stride=2, use_bias=False, name="stem")
        normalise = BatchNorm(name="stem_norm")(x)
        x = nn.relu(normalise.pooled(x, lambda x: max_pool(x, 3, 2, (1, 1))))
        features = {}
        for stage, depth in enumerate(BLOCKS[self.depth]):
            for block in range(depth):
                stride = 2 if stage > 0 and block == 0 else 1
                name = f"stage{stage + 1}_{block + 1}"
                x = _Block(64 * 2**stage, stride, bottleneck, name=name)(x)
            features[4 * 2**stage] = x
        return features


class ResNet(_ResNet):
    """Returns feature maps at strides 4 to 32. `mean` and `std` standardise RGB in 0 to 255."""

    depth: int = 34


class ResNet18(_ResNet):
    """`ResNet` at a depth of 18."""

    depth = 18


class ResNet50(_ResNet):
    """`ResNet` at a depth of 50."""

    depth = 50


class DetrResNet50(ResNet50):
    """ResNet-50, under the name of the weights that DETR (Carion et al., 2020) trained on COCO."""
