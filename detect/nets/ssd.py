"""SSD's extra layers and multibox predictors (Liu et al., 2016, figure 2)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from detect.nets.layers import FeatureMap, FeatureMaps, L2Norm, conv, scaled_normal

# An extra level is a 1 x 1 convolution to half its filters, then (filters, size, stride, padding).
SSD300_EXTRAS = ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 1, 0), (256, 3, 1, 0))
SSD512_EXTRAS = ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 2, 1), (256, 3, 2, 1), (256, 4, 1, 1))


class SSDHead(nn.Module):
    """Predicts from the backbone's feature maps at stride 8 and above, and from extra levels.

    Attributes:
        classes: The number of classes, without the background.
        shapes: The number of priors per cell, for each level.
        extras: The levels beyond stride 16. If the backbone reaches stride 32, that feature map
            replaces the first.
        l2_norm: Whether the finest feature map is normalised, as VGG's large activations need.
    """

    classes: int
    shapes: Sequence[int]
    extras: Sequence[Sequence[int]] = SSD300_EXTRAS
    l2_norm: bool = True

    @nn.compact
    def __call__(
        self, features: FeatureMaps, keys: Array | None = None
    ) -> list[Float[Array, "n rows columns shapes 4+classes+1"]]:
        """Returns each level's offsets and logits."""
        levels = [features[stride] for stride in sorted(features) if stride >= 8]
        for filters, size, stride, padding in self.extras[len(levels) - 2 :]:
            name = f"extra{len(levels)}"
            x = nn.relu(conv(levels[-1], filters // 2, 1, name=f"{name}_1"))
            # On a small input the feature map can be narrower than the kernel.
            padding = max(padding, (size - min(x.shape[1:3]) + 1) // 2)
            x = conv(x, filters, size, stride=stride, padding=padding, name=f"{name}_2")
            levels.append(nn.relu(x))
        if self.l2_norm:
            levels[0] = L2Norm(name="l2_norm")(levels[0])
        return [self._predict(x, level) for level, x in enumerate(levels)]

    def _predict(self, x: FeatureMap, level: int) -> Array:
        # Offsets and logits share one convolution, so that the feature map is read once.
        shapes, fields = self.shapes[level], 4 + self.classes + 1
        x = conv(x, shapes * fields, 3, kernel_init=scaled_normal(0.1), name=f"output{level}")
        return x.reshape(*x.shape[:3], shapes, fields).astype(jnp.float32)
