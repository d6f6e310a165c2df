"""OWL-ViT and OWLv2, whose classes are the embeddings of their names."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from detect.models.darknet_model import require_multiple
from detect.models.family import Family
from detect.nets import Network, OwlHead, OwlViT
from detect.nets.owl import PatchOutputs
from detect.structures import Model, Size


@Family("detector", loss="detect.losses:set_loss", stores_features=True)
def owlvit(
    classes: Sequence[str],
    image_size: Size,
    *,
    backbone: Callable[[], Any] = OwlViT,
    query_width: int = 512,
) -> Model:
    """Builds an OWL-ViT for fixed classes. Each patch predicts one box, of its likeliest class.

    The text tower is no part of it: its results are the weights `head/queries`. The loss is called
    with (`PatchOutputs`, targets).

    Args:
        classes: Their names.
        image_size: The (height, width) that it predicts at.
        backbone: Makes the image tower.
        query_width: The width of a class's embedding.
    """
    network = Network(tower := backbone(), OwlHead(len(classes), query_width))

    def decode(outputs: PatchOutputs, size: Size) -> tuple[Array, Array, Array]:
        logits, boxes = outputs
        return boxes, jax.nn.sigmoid(logits.max(axis=1)), logits.argmax(axis=1)

    return Model(
        init=functools.partial(network.init, size=(tower.patch, tower.patch)),
        apply=network.apply,
        decode=decode,
        loss=lambda fn, outputs, targets, *_: fn(outputs, targets),
        class_outputs={"head/queries": np.arange(len(classes))},
        check_size=functools.partial(require_multiple, stride=tower.patch),
        network=network,
    )
