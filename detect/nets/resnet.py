"""ResNets (He et al., 2016) as backbones, laid out as in torchvision and timm."""

from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array

from detect.nets.layers import IMAGENET_MEAN, IMAGENET_STD, BatchNorm, Map, Maps, conv, standardise
from detect.nets.pooling import max_pool


class _Block(nn.Module):
    filters: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Map) -> Map:
        def normalised(x: Map, filters: int, size: int, stride: int, name: str) -> Map:
            x = conv(x, filters, size, stride=stride, use_bias=False, name=name)
            return BatchNorm(name=f"{name}_norm")(x)(x)

        width, stride = self.filters, self.stride
        if self.bottleneck:
            layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        else:
            layers = [(width, 3, stride), (width, 3, 1)]
        y = x
        for index, layer in enumerate(layers, 1):
            y = normalised(nn.relu(y) if index > 1 else y, *layer, f"conv{index}")
        if x.shape[-1] != y.shape[-1] or stride > 1:
            x = normalised(x, y.shape[-1], 1, stride, "shortcut")
        return nn.relu(x + y)


class _ResNet(nn.Module):
    DEPTHS: ClassVar[Sequence[int]]
    BOTTLENECK: ClassVar[bool]

    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD

    @nn.compact
    def __call__(self, images: Map, keys: Array | None = None) -> Maps:
        x = conv(
            standardise(images, self.mean, self.std), 64, 7, stride=2, use_bias=False, name="stem"
        )
        normalise = BatchNorm(name="stem_norm")(x)
        x, maps = nn.relu(normalise.pooled(x, lambda x: max_pool(x, 3, 2, (1, 1)))), {}
        for stage, depth in enumerate(self.DEPTHS):
            for block in range(depth):
                stride, name = 2 if stage and not block else 1, f"stage{stage + 1}_{block + 1}"
                x = _Block(64 * 2**stage, stride, self.BOTTLENECK, name=name)(x)
            maps[4 * 2**stage] = x
        return maps


class ResNet18(_ResNet):
    """Gives maps at strides 4 to 32. RGB in 0 to 255 has `mean` taken off, over `std`."""

    DEPTHS, BOTTLENECK = (2, 2, 2, 2), False


class ResNet50(_ResNet):
    """Gives maps at strides 4 to 32. RGB in 0 to 255 has `mean` taken off, over `std`."""

    DEPTHS, BOTTLENECK = (3, 4, 6, 3), True
