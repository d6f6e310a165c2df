"""Joins a backbone and a head, and exposes the Flax modules as plain functions."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from detect.nets.layers import FeatureMap
from detect.structures import Size, Tree


class _Joined(nn.Module):
    backbone: nn.Module
    head: nn.Module

    def __call__(self, images: FeatureMap, keys: Array | None) -> Tree:
        return self.head(self.backbone(images, keys), keys)


class Network(NamedTuple):
    """Two modules whose variables live under `backbone/` and `head/`.

    The backbone is called with (images, keys) and returns its feature maps by stride. The head is
    called with (feature maps, keys). `keys` has one PRNG key per image in training, and is None
    otherwise. Running statistics belong in the collection "stats".
    """

    backbone: nn.Module
    head: nn.Module

    def init(self, key: Array, size: Size) -> tuple[Tree, Tree]:
        """Returns new parameters and statistics for inputs of this size."""
        variables = _Joined(*self).init(key, jnp.zeros((1, *size, 3)), None)
        return variables["params"], variables.get("stats", {})

    def apply(
        self,
        params: Tree,
        stats: Tree,
        images: FeatureMap,
        keys: Array | None = None,
        frozen: Tree = None,
    ) -> tuple[Tree, Tree]:
        """Returns the head's outputs and the new statistics. See `Model.apply`."""
        variables = {"params": params, "stats": stats, "frozen": frozen or {}}
        mutable = [] if keys is None else ["stats"]
        outputs, changed = _Joined(*self).apply(variables, images, keys, mutable=mutable)
        return outputs, changed.get("stats", stats)
