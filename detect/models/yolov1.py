"""YOLO (Redmon et al., 2016)."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from detect import ops
from detect.errors import UserError
from detect.models.darknet_model import Head, darknet_model
from detect.models.family import Family
from detect.nets import extraction, yolov1_head
from detect.nets.tables import Layer, dense
from detect.structures import Loss, Model, Size, Targets

DENSE_OUTPUT = dense(0, activation="linear")


@Family("detector", loss="detect.losses:yolov1_loss", darknet_section="detection")
def yolov1(
    classes: Sequence[str],
    image_size: Size,
    *,
    backbone: Callable[[], Any] = extraction,
    head: Head = yolov1_head,
    output: Layer = DENSE_OUTPUT,
    grid: int = 7,
    boxes: int = 2,
    stride: int = 32,
    init_std: float = 0.0,
) -> Model:
    """Builds a YOLOv1. Its loss is called with ((classes, confidences, boxes), targets).

    Args:
        classes: Their names.
        image_size: The (height, width) of its input, which is the only one that it takes.
        backbone: Makes the backbone module.
        head: The layers between it and the output.
        output: The output layer, whose width is filled in. A convolution in place of the dense
            layer predicts each cell from its own position, so the last feature map is the grid.
        grid: Cells along each side, for a dense output: the paper's S.
        boxes: Boxes in each cell: the paper's B.
        stride: The stride of the backbone's feature map that the head starts from.
        init_std: As for `DarknetHead`.
    """
    # Each position of the last feature map holds three blocks. A dense output has one position.
    cells = grid * grid if output["type"] == "dense" else 1
    output_classes = np.r_[np.tile(np.arange(len(classes)), cells), [-1] * cells * boxes * 5]

    def split(outputs: Array) -> tuple[Array, Array, Array]:
        rows, columns = (grid, grid) if output["type"] == "dense" else outputs.shape[:2]
        starts = [cells * len(classes), cells * (len(classes) + boxes)]
        class_scores, confidences, raw = jnp.split(outputs.astype(jnp.float32), starts, axis=-1)
        return (
            class_scores.reshape(rows, columns, -1),
            confidences.reshape(rows, columns, boxes),
            raw.reshape(rows, columns, boxes, 4),
        )

    def decode(outputs: Array, size: Size) -> tuple[Array, Array, None]:
        class_scores, confidences, raw = split(outputs)
        # Both factors are linear outputs: two negative ones must not make a detection.
        scores = jnp.maximum(confidences, 0)[..., None] * class_scores[:, :, None]
        return (
            ops.decode_yolov1(raw).reshape(-1, 4),
            scores.clip(0, 1).reshape(-1, len(classes)),
            None,
        )

    def loss(fn: Callable, outputs: Array, targets: Targets, size: Size, _: Array) -> Loss:
        return fn(split(outputs), targets)

    def check_size(size: Size) -> None:
        if size != image_size:
            raise UserError(f"This YOLOv1 takes only inputs of {image_size[0]} by {image_size[1]}.")

    return darknet_model(
        backbone,
        head,
        output,
        output_classes,
        image_size,
        head_options={"stride": stride, "init_std": init_std},
        decode=decode,
        loss=loss,
        check_size=check_size,
    )
