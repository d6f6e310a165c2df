"""Runs a table of darknet's layers, as a backbone or as a head."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from detect.errors import UserError
from detect.nets import tables
from detect.nets.layers import (
    Affine,
    BatchNorm,
    FeatureMap,
    FeatureMaps,
    Local,
    conv,
    dropout,
    scaled_normal,
    standardise,
)
from detect.nets.pooling import max_pool
from detect.nets.tables import Layer, Table
from detect.ops.folding import reorg, space_to_depth

# These are non-decreasing, so a max pool commutes with them.
_MONOTONIC: dict[str, Callable[[Array], Array]] = {
    "leaky": functools.partial(nn.leaky_relu, negative_slope=0.1),
    "linear": lambda x: x,
    "logistic": nn.sigmoid,
    "ramp": lambda x: nn.relu(x) + 0.1 * x,
    "relu": nn.relu,
    "tanh": nn.tanh,
}
ACTIVATIONS = _MONOTONIC | {
    # Written out, since ONNX has no log1p. Beyond 20 the factor is 1.
    "mish": lambda x: x * jnp.tanh(jnp.log(1 + jnp.exp(jnp.minimum(x, 20)))),
    "swish": nn.swish,
}
REORGS = {"darknet": reorg, "space_to_depth": space_to_depth}


def _add(x: FeatureMap, source: FeatureMap) -> FeatureMap:
    """Adds as darknet's shortcut does: it subsamples the source, and cuts or pads its channels."""
    _, height, width, channels = x.shape
    step = source.shape[2] // width
    source = source[:, : height * step : step, : width * step : step, :channels]
    return x + jnp.pad(source, [(0, 0), (0, 0), (0, 0), (0, channels - source.shape[3])])


class _Interpreter(nn.Module):
    layers: Table
    init_std: float = 0.0

    def __post_init__(self) -> None:
        # An import may add a layer or two to those of its cfg.
        if len(self.layers) > tables.MAX_LAYERS + 2:
            raise UserError(f"A network has over {tables.MAX_LAYERS:,} layers, which is the limit.")
        super().__post_init__()

    def run(
        self, x: Array, features: FeatureMaps, keys: Array | None, *, head: bool
    ) -> list[Array]:
        """Returns every layer's output. The compiler drops those that nothing reads."""
        outputs = [x]
        pooled: Callable | None = None  # A cheaper way to pool the last output, if there is one.
        for index, name in enumerate(tables.names(self.layers, head=head)):
            layer, x = self.layers[index], outputs[-1]
            if name is not None:
                x, pooled = self.weighted(layer, x, name)
                pooled = pooled if layer["activation"] in _MONOTONIC else None
                outputs.append(x)
                continue
            sources = [outputs[s] if s < 0 else features[s] for s in layer.get("sources", ())]
            match layer["type"]:
                case "maxpool":
                    before = layer["padding"] // 2
                    padding = before, layer["padding"] - before
                    pool = functools.partial(
                        max_pool, size=layer["size"], stride=layer["stride"], padding=padding
                    )
                    x = pooled(pool) if pooled else pool(x)
                case "route":
                    x = jnp.concatenate(sources, axis=-1)
                case "shortcut":
                    x = ACTIVATIONS[layer["activation"]](functools.reduce(_add, sources, x))
                case "reorg":
                    x = REORGS[layer["order"]](x, layer["stride"])
                case "upsample":
                    x = x.repeat(layer["stride"], axis=1).repeat(layer["stride"], axis=2)
                case "avgpool":
                    x = x.mean(axis=(1, 2), keepdims=True)
                case "dropout":
                    if keys is not None:
                        layer_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, 2 * index + head)
                        x = dropout(x, layer_keys, layer["rate"])
                case other:
                    raise ValueError(f"There is no layer of type {other!r}.")
            outputs.append(x)
            pooled = None
        return outputs[1:]

    def weighted(self, layer: Layer, x: FeatureMap, name: str) -> tuple[FeatureMap, Callable]:
        """Returns a layer's output, and a function that max-pools before norm and activation."""
        use_bias = not layer["batch_norm"]
        options: dict[str, Any] = self.initialisers(name) | {"use_bias": use_bias, "name": name}
        if layer["type"] == "dense":
            flat = x.transpose(0, 3, 1, 2).reshape(x.shape[0], 1, 1, -1)
            x = nn.Dense(layer["filters"], dtype=x.dtype, **options)(flat)
        elif layer["type"] == "local":
            shape = layer["filters"], layer["size"], layer["stride"], layer["padding"]
            x = Local(*shape, name=name)(x)
        else:
            options |= {key: layer[key] for key in ("stride", "padding")}
            x = conv(
                x, layer["filters"], layer["size"], feature_group_count=layer["groups"], **options
            )
        activate = ACTIVATIONS[layer["activation"]]
        if use_bias:
            return activate(x), lambda pool: activate(pool(x))
        normalise: Affine = BatchNorm(name=f"{name}_norm")(x)
        return activate(normalise(x)), lambda pool: activate(normalise.pooled(x, pool))

    def initialisers(self, name: str) -> dict:
        fixed = nn.initializers.truncated_normal(self.init_std)
        return {"kernel_init": fixed if self.init_std else scaled_normal(2.0)}


class Darknet(_Interpreter):
    """A table of layers as a backbone.

    Attributes:
        layers: The table.
        init_std: The standard deviation of the truncated normal kernel init. 0 means He init.
        mean: Subtracted from RGB in 0 to 255.
        std: Divides the difference.
    """

    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (255.0, 255.0, 255.0)

    @nn.compact
    def __call__(self, images: FeatureMap, keys: Array | None = None) -> FeatureMaps:
        outputs = self.run(standardise(images, self.mean, self.std), {}, keys, head=False)
        return dict(zip(tables.strides(self.layers), outputs, strict=True))


class DarknetHead(_Interpreter):
    """A table of layers as a head, on any backbone.

    Attributes:
        layers: The table, its output layer included.
        init_std: As for `Darknet`.
        stride: The stride of its input feature map. A backbone with no such stride is max-pooled.
        output_bias: The initial bias of the output layer, tiled to its length.
    """

    stride: int = 32
    output_bias: Sequence[float] = (0.0,)

    @property
    def max_stride(self) -> int:
        """The largest stride at which it reads the backbone."""
        return max([self.stride, *(s for layer in self.layers for s in layer.get("sources", ()))])

    @nn.compact
    def __call__(self, features: FeatureMaps, keys: Array | None = None) -> FeatureMap:
        features = dict(features)
        if self.stride < min(features):
            raise UserError(
                f"The backbone has no feature map at stride {self.stride}, only {sorted(features)}."
            )
        while (coarsest := max(features)) < self.max_stride:
            features[2 * coarsest] = max_pool(features[coarsest])
        return self.run(features[self.stride], features, keys, head=True)[-1]

    def initialisers(self, name: str) -> dict:
        if name != "output" or self.init_std:
            return super().initialisers(name)
        bias = self.output_bias
        # Outputs start near their bias, so that the first steps do not wreck a pretrained backbone.
        return {
            "kernel_init": scaled_normal(0.01),
            "bias_init": lambda _, shape, dtype: jnp.resize(jnp.array(bias, dtype), shape),
        }
