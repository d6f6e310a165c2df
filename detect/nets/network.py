"""Joins a backbone, a neck and a head, and exposes the Flax modules as plain functions."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from detect.nets.layers import FeatureMap, FeatureMaps
from detect.structures import Size, Tree


class _Joined(nn.Module):
    backbone: nn.Module
    head: nn.Module
    neck: nn.Module | None

    def __call__(self, inputs: FeatureMap | FeatureMaps, keys: Array | None) -> Tree:
        features = inputs if isinstance(inputs, dict) else self.backbone(inputs, keys)
        return self.head(self.neck(features, keys) if self.neck else features, keys)


class Network(NamedTuple):
    """Modules whose variables live under `backbone/`, `head/` and, if there is one, `neck/`.

    The backbone is called with (images, keys) and returns its feature maps by stride. The neck and
    then the head are called with (feature maps, keys). A neck returns feature maps too, and lists
    those that it reads in `strides`. `keys` has one PRNG key per image in training, and is None
    otherwise. Running statistics belong in the collection "stats".
    """

    backbone: nn.Module
    head: nn.Module
    neck: nn.Module | None = None

    def init(self, key: Array, size: Size) -> tuple[Tree, Tree]:
        """Returns new parameters and statistics for inputs of this size."""
        variables = _Joined(*self).init(key, jnp.zeros((1, *size, 3)), None)
        return variables["params"], variables.get("stats", {})

    def features(self, params: Tree, stats: Tree, images: FeatureMap) -> FeatureMaps:
        """Returns the backbone's feature maps, which `apply` takes in place of the images."""
        variables = {"params": params["backbone"], "stats": stats.get("backbone", {})}
        features: Tree = self.backbone.apply(variables, images, None)
        wanted = self.neck.strides if self.neck else features
        return {stride: x for stride, x in features.items() if stride in wanted}

    def apply(
        self,
        params: Tree,
        stats: Tree,
        images: FeatureMap | FeatureMaps,
        keys: Array | None = None,
        frozen: Tree = None,
    ) -> tuple[Tree, Tree]:
        """Returns the head's outputs and the new statistics. See `Model.apply`."""
        variables = {"params": params, "stats": stats, "frozen": frozen or {}}
        mutable = [] if keys is None else ["stats"]
        outputs, changed = _Joined(*self).apply(variables, images, keys, mutable=mutable)
        return outputs, changed.get("stats", stats)
