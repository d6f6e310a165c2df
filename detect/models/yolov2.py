"""YOLOv2 (Redmon and Farhadi, 2017)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from detect import ops
from detect.errors import UserError
from detect.models.darknet_model import CONV_OUTPUT, Head, darknet_model, require_multiple
from detect.models.family import Family
from detect.nets import darknet19, tables, yolov2_head
from detect.nets.tables import Layer
from detect.structures import Loss, Model, Size, Targets


def _usual_loss(spec: Mapping[str, Any]) -> str:
    # Only a centre that may leave its cell can learn from the objects of its neighbours.
    return f"detect.losses:{'iou_loss' if spec.get('centres') == 'anchor' else 'yolov2_loss'}"


@Family(
    "detector",
    loss=_usual_loss,
    loss_arguments=("stride", "centres", "images_seen"),
    darknet_section="region",
)
def yolov2(
    classes: Sequence[str],
    image_size: Size,
    *,
    backbone: Callable[[], Any] = darknet19,
    head: Head = yolov2_head,
    output: Layer = CONV_OUTPUT,
    anchors: Sequence[Sequence[float]] | int = 5,
    stride: int = 32,
    centres: str = "sigmoid",
    softmax: bool = True,
    objectness_bias: float = -4.0,
    extra_size: Size | None = None,
) -> Model:
    """Builds a YOLOv2, whose one set of weights runs at any multiple of `stride`.

    Its loss is called with (outputs, targets, anchors, stride=, centres=, images_seen=).

    Args:
        classes: Their names.
        image_size: The (height, width) that it is trained at.
        backbone: Makes the backbone module.
        head: The layers between it and the output.
        output: The output layer, whose number of filters is filled in.
        anchors: (width, height) in input pixels. A number asks training to fit that many.
        stride: Input pixels for each cell, both where the head starts and where it ends.
        centres: As for `ops.decode_yolov2`.
        softmax: Whether classes exclude each other. Otherwise each has its own sigmoid.
        objectness_bias: Where the objectness logits start. darknet's is 0.
        extra_size: A (height, width) that it also runs at, although that is no multiple of
            `stride`. An import sets it to such a size in darknet's cfg.
    """
    if isinstance(anchors, int):
        raise UserError("This config's anchors are fitted to data. Name the data: --data=DATA.")
    shapes: Any = np.array(anchors, np.float32)
    if shapes.ndim != 2 or shapes.shape[1] != 2 or shapes.max() <= 1 or shapes.min() <= 0:
        raise UserError(f"Anchors are (width, height) pairs in input pixels, and not {anchors}.")
    geometry: dict[str, Any] = {"stride": stride, "centres": centres}

    def per_anchor(outputs: Array) -> Array:
        return outputs.reshape(*outputs.shape[:2], len(shapes), -1)

    def decode(outputs: Array, size: Size) -> tuple[Array, Array, None]:
        fields = per_anchor(outputs).astype(jnp.float32)
        boxes = ops.decode_yolov2(fields[..., :4], shapes, **geometry)
        probabilities = (jax.nn.softmax if softmax else jax.nn.sigmoid)(fields[..., 5:])
        scores = jax.nn.sigmoid(fields[..., 4:5]) * probabilities
        return boxes.reshape(-1, 4), scores.reshape(-1, len(classes)), None

    def loss(fn: Callable, outputs: Array, targets: Targets, size: Size, seen: Array) -> Loss:
        return fn(per_anchor(outputs), targets, shapes, images_seen=seen, **geometry)

    def anchor_boxes(outputs: Array, size: Size) -> list[Array]:
        at_rest = jnp.zeros((*outputs.shape[:2], len(shapes), 4))
        return [ops.decode_yolov2(at_rest, shapes, **geometry).reshape(-1, len(shapes), 4)]

    bias = (0.0,) * 4 + (objectness_bias,) + (0.0,) * len(classes)
    model = darknet_model(
        backbone,
        head,
        output,
        np.tile(np.r_[[-1] * 5, : len(classes)], len(shapes)),
        image_size,
        head_options={"stride": stride, "output_bias": bias},
        decode=decode,
        loss=loss,
        anchors=anchor_boxes,
    )
    strides = tables.strides(model.network.head.layers, stride)
    if strides[-1] != stride:
        raise UserError(f"model.stride is {stride}, but the head ends at stride {strides[-1]}.")

    def check_size(size: Size) -> None:
        if size != extra_size:
            require_multiple(size, max(strides))

    return model._replace(check_size=check_size)
