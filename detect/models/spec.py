"""A model's spec: the plain JSON that describes everything but its weights.

fn          the family's builder, as module:function
classes     the class names
image_size  the input's side, or its [height, width]
resize      the arguments of `detect.data.resize.preprocess`, which turns an image into an input
nms         the arguments of `detect.ops.nms`
threshold   the score that predictions must pass by default, if not the usual one
...         the builder's other arguments
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from detect.common import components, pytrees
from detect.errors import UserError
from detect.structures import Model, Size, Tree, as_size

Spec = dict[str, Any]

INFERENCE_KEYS = ("resize", "nms", "threshold")
"""The keys of a spec that are not arguments of its builder."""
MAX_SIDE = 8192
MAX_DETECTIONS = 100_000
MAX_NUMBER = 2**20
"""No width, depth or count in a spec comes near this."""


def build(fn: str, classes: Sequence[str], image_size: int | Sequence[int], **rest: Any) -> Model:
    """Builds the model of a spec: `build(**spec)`."""
    arguments = {key: value for key, value in rest.items() if key not in INFERENCE_KEYS}
    return components.bind({"fn": fn, **arguments})(tuple(classes), as_size(image_size))


def check_image_size(size: Any) -> None:
    """Refuses what is not a side, or a (height, width), within the limit."""
    sides = size if isinstance(size, list | tuple) and len(size) == 2 else [size]
    if not all(isinstance(side, int | np.integer) and 1 <= side <= MAX_SIDE for side in sides):
        raise UserError(
            f"The input size is {size!s:.100}, but each side must be from 1 to {MAX_SIDE:,} "
            "pixels. For larger images, use --tile."
        )


def check_spec(spec: Spec) -> None:
    """Refuses a spec that lacks a part, or whose numbers are past the limits. It builds nothing."""
    parts = {"fn": str, "classes": list | tuple, "resize": dict, "nms": dict}
    for key, kind in parts.items():
        if not isinstance(spec.get(key), kind):
            raise UserError(f"The model's spec has no valid {key}.")
    check_image_size(spec.get("image_size"))
    if not spec["classes"] or not all(isinstance(name, str) for name in spec["classes"]):
        raise UserError("The model's classes must be a list of names.")
    if unknown := spec["resize"].keys() - {"mode", "filter"}:
        raise UserError(f"The model's resize has the unknown key {min(unknown)}.")
    if not 0 <= spec.get("threshold", 0) <= 1:
        raise UserError(
            f"The model's threshold is {spec['threshold']}, but scores run from 0 to 1."
        )
    for key in ("max_detections", "max_candidates"):
        count = spec["nms"].get(key)
        if count is not None and not (isinstance(count, int) and 1 <= count <= MAX_DETECTIONS):
            raise UserError(f"nms.{key} is {count}, but must be from 1 to {MAX_DETECTIONS:,}.")
    for path, value in pytrees.flatten(spec).items():
        if isinstance(value, int | float) and not abs(value) <= MAX_NUMBER:
            raise UserError(f"The model's {path} is {value}, past the limit of {MAX_NUMBER:,}.")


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
