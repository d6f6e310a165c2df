"""ConvNeXt (Liu et al., 2022) as a backbone, with the architecture of timm."""

from collections.abc import Sequence

import flax.linen as nn
from jaxtyping import Array

from detect.errors import UserError, suggest
from detect.nets.layers import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    FeatureMap,
    FeatureMaps,
    conv,
    standardise,
)
from detect.nets.transformer import dense, gelu

SIZES = {"tiny": (96, 9), "small": (96, 27), "base": (128, 27), "large": (192, 27)}
"""The first stage's width, and the third stage's depth."""


def _norm(x: FeatureMap, name: str) -> FeatureMap:
    return nn.LayerNorm(dtype=x.dtype, name=name)(x)


class _Block(nn.Module):
    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        width = x.shape[-1]
        y = _norm(conv(x, width, 7, feature_group_count=width, name="depthwise"), "norm")
        y = dense(gelu(dense(y, 4 * width, x.dtype, "mlp_in")), width, x.dtype, "mlp_out")
        return x + self.param("gain", nn.initializers.constant(1e-6), (width,)).astype(x.dtype) * y


class ConvNeXt(nn.Module):
    """Returns feature maps at strides 4 to 32, each normalised as a detector's neck expects.

    Attributes:
        size: A key of `SIZES`.
        mean: Subtracted from RGB in 0 to 255.
        std: Divides the difference.
    """

    size: str = "tiny"
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD

    @nn.compact
    def __call__(self, images: FeatureMap, keys: Array | None = None) -> FeatureMaps:
        if self.size not in SIZES:
            raise UserError(f"ConvNeXt has no size {self.size!r}. {suggest(str(self.size), SIZES)}")
        (width, third), features = SIZES[self.size], {}
        x = standardise(images, self.mean, self.std)
        x = _norm(conv(x, width, 4, stride=4, padding=0, name="stem"), "stem_norm")
        for stage, depth in enumerate((3, 3, third, 3), 1):
            if stage > 1:
                x = _norm(x, f"stage{stage}_norm")
                x = conv(x, 2 * x.shape[-1], 2, stride=2, padding=0, name=f"stage{stage}_down")
            for block in range(1, depth + 1):
                x = _Block(name=f"stage{stage}_{block}")(x)
            # Within a stage, a few channels grow into the hundreds.
            normalise = nn.LayerNorm(dtype=x.dtype, use_bias=False, use_scale=False)
            features[2 * 2**stage] = normalise(x)
        return features
