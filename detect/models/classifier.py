"""A backbone under darknet's classifier: a 1 x 1 convolution, averaged over all positions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from detect import ops
from detect.errors import UserError
from detect.models.darknet_model import CONV_OUTPUT, Head, classify_in_tree, darknet_model
from detect.models.family import Family
from detect.nets import darknet19
from detect.nets.tables import Layer, avgpool
from detect.structures import Loss, Model, Size, Targets


@Family(
    "classifier",
    loss="detect.losses:classification_loss",
    loss_arguments=("tree",),
    darknet_section="softmax",
)
def classifier(
    classes: Sequence[str],
    image_size: Size,
    *,
    backbone: Callable[[], Any] = darknet19,
    head: Head = (),
    output: Layer = CONV_OUTPUT,
    stride: int = 32,
    tree: Mapping[str, Any] | None = None,
    hierarchy_threshold: float = 0.5,
    scored: Sequence[int] = (),
) -> Model:
    """Builds a classifier. Its loss is called with (logits, targets).

    It runs at any size, unless a dense or local layer reads a feature map before that is averaged.
    Its one box is the whole input. The arguments are as for `yolo9000`, and with a tree the loss
    gets `tree=` too.
    """
    nodes = ops.WordTree(tree["parents"]) if tree else None

    def logits(outputs: Array) -> Array:
        return outputs.ravel().astype(jnp.float32)

    def decode(outputs: Array, size: Size) -> tuple[Array, Array, Array | None]:
        whole, row = jnp.array([[0.0, 0.0, 1.0, 1.0]]), logits(outputs)[None]
        if nodes:
            return whole, *classify_in_tree(nodes, row, scored, hierarchy_threshold)
        return whole, jax.nn.softmax(row), None

    def loss(fn: Callable, outputs: Array, targets: Targets, size: Size, _: Array) -> Loss:
        return fn(logits(outputs), targets, **({"tree": nodes} if nodes else {}))

    def check_size(size: Size) -> None:
        kinds = [layer["type"] for layer in model.network.head.layers]
        if size != image_size and {"dense", "local"} & set(kinds[: kinds.index("avgpool")]):
            height, width = image_size
            raise UserError(f"This classifier takes only inputs of {height} by {width}.")

    model = darknet_model(
        backbone,
        head,
        output,
        np.arange(len(classes)),
        image_size,
        after=[avgpool()],
        head_options={"stride": stride},
        decode=decode,
        loss=loss,
        check_size=check_size,
    )
    return model
