"""A model's spec: the plain JSON that describes everything but its weights.

fn          the family's builder, as module:function
classes     the class names
image_size  the input's side, or its [height, width]
resize      the arguments of `detect.data.resize.preprocess`, which turns an image into an input
nms         the arguments of `detect.ops.nms`
...         the builder's other arguments
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from detect.common import components
from detect.structures import Model, Size, Tree, as_size

Spec = dict[str, Any]

INFERENCE_KEYS = ("resize", "nms")
"""The keys of a spec that are not arguments of its builder."""


def build(fn: str, classes: Sequence[str], image_size: int | Sequence[int], **rest: Any) -> Model:
    """Builds the model of a spec: `build(**spec)`."""
    arguments = {key: value for key, value in rest.items() if key not in INFERENCE_KEYS}
    return components.bind({"fn": fn, **arguments})(tuple(classes), as_size(image_size))


def variable_shapes(model: Model) -> Tree:
    """Returns {"params": ..., "stats": ...} with each array's shape in its place."""
    params, stats = jax.eval_shape(lambda: model.init(jax.random.key(0)))
    return {"params": params, "stats": stats}


def output_shapes(model: Model, size: Size) -> Tree:
    """Returns the shapes of one image's outputs, without computing them."""

    def run() -> Tree:
        outputs, _ = model.apply(*model.init(jax.random.key(0)), jnp.zeros((1, *size, 3)))
        return jax.tree.map(lambda batch: batch[0], outputs)

    return jax.eval_shape(run)
