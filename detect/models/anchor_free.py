"""YOLO's and SSD's descendant: a pyramid whose every cell predicts one box, with no anchors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from detect import ops
from detect.errors import UserError
from detect.models.darknet_model import require_multiple
from detect.models.family import Family
from detect.nets import CellHead, DetrResNet50, FeaturePyramid, Network
from detect.nets.pyramid import CellOutputs
from detect.structures import Loss, Model, Size, Targets


@Family("detector", loss="detect.losses:aligned_loss", learns_from_crops=True, stores_features=True)
def anchor_free(
    classes: Sequence[str],
    image_size: Size,
    *,
    backbone: Callable[[], Any] = DetrResNet50,
    filters: int = 96,
    stride: int = 8,
) -> Model:
    """Builds an anchor-free detector, whose one set of weights runs at any multiple of 32.

    Its loss is called with (`CellOutputs`, targets, cells).

    Args:
        classes: Their names.
        image_size: The (height, width) that it predicts at.
        backbone: Makes the backbone module, which must have feature maps at strides 8 and 16.
        filters: The width of the pyramid and of the head.
        stride: That of the finest level, 8 or 16. The coarsest is 32.
    """
    if stride not in (8, 16):
        raise UserError(f"model.stride is {stride}, but must be 8 or 16.")
    strides = [level for level in FeaturePyramid.strides if level >= stride]
    network = Network(backbone(), CellHead(len(classes)), FeaturePyramid(filters, finest=stride))

    def decode(outputs: CellOutputs, size: Size) -> tuple[Array, Array, None]:
        distances = ops.expected_distances(outputs.sides)
        boxes = ops.decode_distances(distances, ops.grid_cells(size, strides))
        scores = jax.nn.sigmoid(outputs.logits)
        best_scores = jnp.take(scores, outputs.best_cells, axis=0, mode="clip")
        # A refined box replaces its cell's first one.
        is_other = scores.max(axis=1, keepdims=True) < best_scores.max(axis=1).min()
        all_scores = jnp.concatenate([best_scores, jnp.where(is_other, scores, 0)])
        return jnp.concatenate([outputs.refined, boxes]), all_scores, None

    def loss(fn: Callable, outputs: CellOutputs, targets: Targets, size: Size, _: Array) -> Loss:
        return fn(outputs, targets, ops.grid_cells(size, strides))

    entries = np.arange(len(classes))
    return Model(
        init=functools.partial(network.init, size=(32, 32)),
        apply=network.apply,
        decode=decode,
        loss=loss,
        class_outputs={"head/classes/kernel": entries, "head/classes/bias": entries},
        check_size=functools.partial(require_multiple, stride=32),
        network=network,
    )
