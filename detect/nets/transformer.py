"""The pre-norm transformer block (Vaswani et al., 2017) that DINOv2 and CLIP share."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from detect.nets.convolution import product

Tokens = Float[Array, "n tokens width"]


def gelu(x: Array) -> Array:
    """Computes the exact GELU by `erf`, which ONNX has. JAX's own uses `erfc`."""
    return x * ((1 + lax.erf(x * 0.5**0.5)) / 2)


def quick_gelu(x: Array) -> Array:
    """Computes CLIP's approximation of GELU."""
    return x * nn.sigmoid(1.702 * x)


ACTIVATIONS = {"gelu": gelu, "quick_gelu": quick_gelu}


def _dot(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    return product(x, kernel)


def dense(x: Array, units: int, dtype: jnp.dtype, name: str) -> Array:
    """Applies a dense layer by the fastest product."""
    return nn.Dense(units, dtype=dtype, dot_general=_dot, name=name)(x)


class Block(nn.Module):
    """Attention and an MLP. Residual sums and norms are in float32, and products in `dtype`.

    Attributes:
        dtype: That of the products.
        heads: The number of attention heads, which divides the tokens' width.
        mlp_width: The width of the MLP's hidden layer.
        activation: A key of `ACTIVATIONS`.
        epsilon: Of the layer norms.
        layer_scale: Whether each branch has a learnt gain for each channel.
        causal: Whether a token attends only to itself and to earlier ones.
    """

    dtype: jnp.dtype
    heads: int
    mlp_width: int
    activation: str = "gelu"
    epsilon: float = 1e-6
    layer_scale: bool = False
    causal: bool = False

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        width = x.shape[-1]

        def linear(x: Tokens, units: int, name: str) -> Tokens:
            return dense(x, units, self.dtype, name)

        def scaled(y: Tokens, name: str) -> Tokens:
            init = nn.initializers.constant(0.1)
            return self.param(name, init, (width,)) * y if self.layer_scale else y

        y = linear(nn.LayerNorm(self.epsilon, name="attention_norm")(x), 3 * width, "qkv")
        x += scaled(linear(self._attend(y), width, "attention_out"), "attention_gain")
        y = linear(nn.LayerNorm(self.epsilon, name="mlp_norm")(x), self.mlp_width, "mlp_in")
        return x + scaled(linear(ACTIVATIONS[self.activation](y), width, "mlp_out"), "mlp_gain")

    def _attend(self, qkv: Float[Array, "n tokens 3*width"]) -> Tokens:
        n, length, _ = qkv.shape
        heads = qkv.reshape(n, length, 3 * self.heads, -1).swapaxes(1, 2)
        queries, keys, values = jnp.split(heads, 3, axis=1)
        queries *= queries.shape[-1] ** -0.5
        logits = jnp.einsum("nhqc,nhkc->nhqk", queries, keys, preferred_element_type=jnp.float32)
        if self.causal:
            logits = jnp.where(np.tri(length, dtype=bool), logits, -jnp.inf)
        mixed = nn.softmax(logits).astype(qkv.dtype) @ values
        return mixed.swapaxes(1, 2).reshape(n, length, -1)
