"""Joins a backbone, a neck and a head, and exposes the Flax modules as plain functions."""

import inspect
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from detect.nets import state
from detect.nets.layers import FeatureMap, FeatureMaps
from detect.structures import Size, Targets, Tree

BY_NAME = ("train", "training", "deterministic", "targets")
"""What a module gets by naming it. Any other second argument gets the keys."""


def _arguments(module: nn.Module) -> list[inspect.Parameter]:
    """Lists those after its input."""
    _, *others = inspect.signature(module.__call__).parameters.values()
    return [x for x in others if x.kind is not x.VAR_KEYWORD]


def _call(module: nn.Module, x: Any, keys: Array | None, targets: Targets | None) -> Any:
    arguments, training = _arguments(module), keys is not None
    offered = dict(zip(BY_NAME, (training, training, not training, targets), strict=True))
    named = {one.name: offered[one.name] for one in arguments if one.name in offered}
    takes_keys = any(y.name not in named and y.kind is not y.KEYWORD_ONLY for y in arguments[:1])
    return module(x, keys, **named) if takes_keys else module(x, **named)


class _Joined(nn.Module):
    backbone: nn.Module
    head: nn.Module
    neck: nn.Module | None

    def __call__(self, x: FeatureMap | FeatureMaps, *context: Any) -> Tree:
        for module in (None if isinstance(x, dict) else self.backbone, self.neck, self.head):
            x = _call(module, x, *context) if module else x
        return x

    def features(self, images: FeatureMap) -> FeatureMaps:
        return _call(self.backbone, images, None, None)


class Network(NamedTuple):
    """Modules whose variables live under `backbone/`, `head/` and, if there is one, `neck/`.

    The backbone is called with images and returns its feature maps by stride. The neck and then the
    head are called with feature maps. A neck returns feature maps too, and lists those that it
    reads in `strides`. A module's second argument is one PRNG key per image in training, and None
    otherwise, unless it is one of `BY_NAME`. All collections but the parameters make up `stats`.
    """

    backbone: nn.Module
    head: nn.Module
    neck: nn.Module | None = None

    def init(self, key: Array, size: Size) -> tuple[Tree, Tree]:
        """Returns new parameters and statistics for inputs of this size."""
        context: Any = None, None
        if any(x.name in BY_NAME for module in self if module for x in _arguments(module)):
            # Some layers may be for training alone.
            context = jax.tree.map(lambda x: x[None], (key, Targets.from_lists()))
        variables = _Joined(*self).init(key, jnp.zeros((1, *size, 3)), *context)
        return variables["params"], state.join(variables)

    def features(self, params: Tree, stats: Tree, images: FeatureMap) -> FeatureMaps:
        """Returns the backbone's feature maps, which `apply` takes in place of the images."""
        variables = {"params": params, **state.split(stats)}
        features: Tree = _Joined(*self).apply(variables, images, method="features")
        wanted: Any = getattr(self.neck, "strides", features)
        return {stride: x for stride, x in features.items() if stride in wanted}

    def apply(
        self,
        params: Tree,
        stats: Tree,
        images: FeatureMap | FeatureMaps,
        keys: Array | None = None,
        frozen: Tree = None,
        targets: Targets | None = None,
    ) -> tuple[Tree, Tree]:
        """Returns the head's outputs and the new statistics. See `Model.apply`."""
        collections = state.split(stats)
        variables = {"params": params, "frozen": frozen or {}, **collections}
        if keys is None:
            return _Joined(*self).apply(variables, images, None, None), stats
        # Flax draws from "params" for any stream that it has not been given.
        outputs, changed = _Joined(*self).apply(
            variables, images, keys, targets, rngs={"params": keys[0]}, mutable=[*collections]
        )
        return outputs, state.updated(changed, frozen or {})
