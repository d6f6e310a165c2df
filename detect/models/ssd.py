"""SSD (Liu et al., 2016)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from detect import ops
from detect.models.family import Family
from detect.nets import VGG16, Network, SSDHead
from detect.nets.ssd import SSD300_EXTRAS
from detect.structures import Loss, Model, Size, Targets


@Family("detector", loss="detect.losses:ssd_loss")
def ssd(
    classes: Sequence[str],
    image_size: Size,
    *,
    backbone: Callable[[], Any] = VGG16,
    priors: Callable[..., list[Array]] = ops.ssd_priors,
    extras: Sequence[Sequence[int]] = SSD300_EXTRAS,
    l2_norm: bool = True,
    clip_boxes: bool = False,
) -> Model:
    """Builds an SSD. Its loss is called with ((offsets, logits), targets, priors).

    Args:
        classes: Their names, without the background.
        image_size: The (height, width) that it is trained at. It runs at any other too.
        backbone: Makes the backbone module.
        priors: (input size, each level's feature map size) -> each level's priors.
        extras: The levels beyond stride 16, as for `SSDHead`.
        l2_norm: Whether the finest feature map is normalised.
        clip_boxes: Whether boxes are clipped to the input before NMS, as in torchvision.
    """
    shapes = [level.shape[1] for level in priors(image_size, [(1, 1)] * (2 + len(extras)))]
    network = Network(backbone(), SSDHead(len(classes), shapes, extras, l2_norm))

    def level_priors(levels: list[Array], size: Size) -> list[Array]:
        return priors(size, [level.shape[:2] for level in levels])

    def offsets_and_logits(levels: list[Array]) -> tuple[Array, Array]:
        rows = jnp.concatenate([level.reshape(-1, level.shape[-1]) for level in levels])
        return rows[:, :4], rows[:, 4:]

    def decode(levels: list[Array], size: Size) -> tuple[Array, Array, None]:
        offsets, logits = offsets_and_logits(levels)
        boxes = ops.decode(offsets, ops.join_levels(level_priors(levels, size)))
        return boxes.clip(0, 1) if clip_boxes else boxes, jax.nn.softmax(logits)[:, 1:], None

    def loss(fn: Callable, levels: list[Array], targets: Targets, size: Size, _: Array) -> Loss:
        return fn(offsets_and_logits(levels), targets, ops.join_levels(level_priors(levels, size)))

    def anchors(levels: list[Array], size: Size) -> list[Array]:
        return [level[..., :4] for level in level_priors(levels, size)]

    fields = np.r_[[-1] * 5, : len(classes)]  # Four offsets and the background serve all classes.
    class_outputs = {
        f"head/output{level}/{name}": np.tile(fields, count)
        for level, count in enumerate(shapes)
        for name in ("kernel", "bias")
    }
    init = functools.partial(network.init, size=image_size)
    return Model(init, network.apply, decode, loss, class_outputs, anchors)
