"""Shared parts of the families whose heads are tables of darknet's layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from detect import ops
from detect.errors import UserError
from detect.nets import DarknetHead, Network
from detect.nets.tables import Layer, Table, conv
from detect.structures import Model, Size

Head = Callable[[], Table] | Table
"""The layers before the output, or the function that lists them."""

CONV_OUTPUT = conv(0, 1, batch_norm=False, activation="linear")


def darknet_model(
    backbone: Callable[[], Any],
    head: Head,
    output: Layer,
    output_classes: np.ndarray,
    image_size: Size,
    *,
    after: Sequence[Layer] = (),
    head_options: dict[str, Any],
    **functions: Any,
) -> Model:
    """Builds a model with one output unit for each of `output_classes`: a class, or -1 for all."""
    hidden = head() if callable(head) else head
    layers = [*hidden, {**output, "filters": len(output_classes)}, *after]
    network = Network(backbone(), DarknetHead(layers, **head_options))
    return Model(
        init=functools.partial(network.init, size=image_size),
        apply=network.apply,
        class_outputs={"head/output/kernel": output_classes, "head/output/bias": output_classes},
        network=network,
        **functions,
    )


def require_multiple(size: Size, stride: int) -> None:
    """Refuses an input that is not a whole number of cells."""
    if any(side % stride for side in size):
        height, width = (max(round(side / stride), 1) * stride for side in size)
        raise UserError(
            f"The input's sides must be multiples of {stride}, and {size[0]} by {size[1]} is not. "
            f"Try {height if height == width else f'{height},{width}'}."
        )


def classify_in_tree(
    tree: ops.WordTree, logits: Float[Array, "boxes nodes"], scored: Sequence[int], threshold: float
) -> tuple[Array, Array]:
    """Returns scores and labels for `nms`: of the `scored` nodes, or else of one node a box."""
    if scored:
        return ops.absolute_probabilities(tree, logits, scored), jnp.array(scored)
    nodes, probabilities = ops.descend(tree, logits, threshold)
    return probabilities, nodes
