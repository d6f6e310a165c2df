"""YOLO9000 (Redmon and Farhadi, 2017): YOLOv2 with a WordTree over its classes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from detect import ops
from detect.models.darknet_model import CONV_OUTPUT, Head, classify_in_tree
from detect.models.family import Family
from detect.models.yolov2 import yolov2
from detect.nets import darknet19
from detect.nets.tables import Layer
from detect.structures import Loss, Model, Size


@Family(
    "detector",
    loss="detect.losses:yolo9000_loss",
    loss_arguments=("stride", "centres", "images_seen", "tree", "class_loss"),
    darknet_section="region",
)
def yolo9000(
    classes: Sequence[str],
    image_size: Size,
    *,
    tree: Mapping[str, Any] | None = None,
    hierarchy_threshold: float = 0.5,
    scored: Sequence[int] = (),
    backbone: Callable[[], Any] = darknet19,
    head: Head = (),
    output: Layer = CONV_OUTPUT,
    anchors: Sequence[Sequence[float]] | int = 3,
    stride: int = 32,
    softmax: bool = True,
    objectness_bias: float = -4.0,
) -> Model:
    """Builds a YOLO9000. Its loss is called as YOLOv2's is, and with `tree=` too.

    Args:
        classes: The nodes' names.
        image_size: The (height, width) that it is trained at.
        tree: Holds each node's index in `parents`. None makes every class a top node.
        hierarchy_threshold: Each box gets the label that `ops.descend` reaches with this, and its
            objectness as its score.
        scored: In place of descending, each box gets a score for each of these nodes: its
            objectness times the node's absolute probability. Evaluation does that.
        backbone: As for `yolov2`, like the rest.
        head: The layers between it and the output.
        output: The output layer.
        anchors: (width, height) in input pixels, or how many to fit.
        stride: Input pixels for each cell.
        softmax: If false, the tree plays no part in scores, and each node has its own sigmoid.
        objectness_bias: Where the objectness logits start.
    """
    shared: dict[str, Any] = {
        "backbone": backbone,
        "head": head,
        "output": output,
        "anchors": anchors,
    }
    flat = yolov2(classes, image_size, stride=stride, objectness_bias=objectness_bias, **shared)
    nodes = ops.WordTree(tree["parents"] if tree else [-1] * len(classes))

    def decode(outputs: Array, size: Size) -> tuple[Array, Array, Array]:
        boxes, _, _ = flat.decode(outputs, size)
        predictions = outputs.reshape(len(boxes), -1)
        objectness = jax.nn.sigmoid(predictions[:, 4].astype(jnp.float32))
        if softmax:
            scores, labels = classify_in_tree(
                nodes, predictions[:, 5:], scored, hierarchy_threshold
            )
        else:
            labels = jnp.array(scored or range(len(classes)))
            scores = jax.nn.sigmoid(predictions[:, 5 + labels].astype(jnp.float32))
        return boxes, objectness[:, None] * scores if scores.ndim == 2 else objectness, labels

    def loss(fn: Callable, *arguments: Any) -> Loss:
        return flat.loss(functools.partial(fn, tree=nodes), *arguments)

    return flat._replace(decode=decode, loss=loss)
