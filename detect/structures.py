"""The few pytrees and contracts that every part of the package shares.

Boxes are float32 corners (x1, y1, x2, y2), as fractions of the image. Sizes of images and
feature maps are (height, width). Labels start at 0.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:  # An exported model runs without JAX.
    from jaxtyping import Array, Bool, Float, Int, UInt8

DEVICE_AXIS = "batch"
"""The name of the mapped axis over devices, across which batch norm takes its statistics."""
DEFAULT_THRESHOLD = 0.3
"""The score that a prediction must pass, for a model that stores no threshold of its own."""

Size = tuple[int, int]
Tree = Any
"""Nested containers of arrays."""
Weights = tuple[Tree, Tree]
"""A model's parameters, and its batch statistics."""


class Targets(NamedTuple):
    """The ground truth of one image, padded to a fixed number of boxes."""

    boxes: Float[Array, "n 4"]
    labels: Int[Array, " n"]
    mask: Bool[Array, " n"]  # False on padding.
    image_label: Int[Array, ""]  # -1 unless the image has only a label.

    @classmethod
    def from_lists(
        cls,
        boxes: Sequence[Sequence[float]] = (),
        labels: Sequence[int] = (),
        *,
        image_label: int = -1,
        capacity: int = 1,
    ) -> "Targets":
        """Builds targets from plain lists, padded to at least `capacity` boxes."""
        import jax.numpy as jnp

        if len(boxes) != len(labels):
            raise ValueError(f"Got {len(boxes)} boxes but {len(labels)} labels.")
        padding = max(capacity - len(labels), 0)
        return cls(
            jnp.pad(jnp.asarray(boxes, jnp.float32).reshape(-1, 4), [(0, padding), (0, 0)]),
            jnp.pad(jnp.asarray(labels, jnp.int32), (0, padding)),
            jnp.arange(len(labels) + padding) < len(labels),
            jnp.int32(image_label),
        )


class Example(NamedTuple):
    """One training image as the host supplies it: decoded, and not yet augmented."""

    canvas: UInt8[Array, "height width 3"]  # The image fills the top left corner.
    extent: Int[Array, "2"]  # The image's own height and width on the canvas.
    targets: Targets


class Detections(NamedTuple):
    """The detections in one image, best first. Padding has score 0, label -1 and a zero box."""

    boxes: Float[Array, "k 4"]
    scores: Float[Array, " k"]
    labels: Int[Array, " k"]


class Loss(NamedTuple):
    """The loss of one image. `detect.losses.total` turns one or a batch into a scalar."""

    terms: dict[str, Array]  # Weighted sums.
    # This image's share of the divisor: its positives for SSD, otherwise 1.
    count: Array  # type: ignore[assignment]
    extras: dict[str, Array] = {}  # Logged as histograms.
    scalars: dict[str, Array] = {}  # Logged as their means over the batch, and not differentiated.
    # Logged for the batch's first image. Each is grey or RGB, from 0 to 255.
    images: dict[str, Float[Array, "height width *3"]] = {}


class Model(NamedTuple):
    """A network with its decoding, as plain functions. A family builder returns one.

    Attributes:
        init: key -> (params, stats).
        apply: (params, stats, images, keys=None, frozen=None) -> (outputs, stats). `images` is a
            batch of RGB from 0 to 255, and its dtype is the one that convolutions run in. One key
            for each image selects training. Batch norms whose statistics are in the tree `frozen`
            use them in training too. If it has an argument `targets`, training passes the batch's.
        decode: (one image's outputs, input size) -> (boxes, scores, labels or None), which are
            the arguments of `nms`. A classifier gives one box, the whole input.
        loss: (a loss function, one image's outputs, Targets, input size, images seen) -> Loss.
            It calls the function with the other arguments of the family's losses, such as priors.
        class_outputs: The variables that have entries for each class, by path. Each maps to the
            class of every entry along its last axis, or -1 where an entry serves all classes.
        anchors: (one image's outputs or just their shapes, input size) -> each level's anchor
            boxes, if the family has any.
        check_size: Refuses an input size that the model cannot take.
        network: The modules behind `apply`, for exporters that need their layers.
        postprocess: Takes the place of `ops.nms`, with the same arguments.
    """

    init: Callable[[Array], Weights]
    apply: Callable[..., tuple[Tree, Tree]]
    decode: Callable[..., tuple[Array, Array, Array | None]]
    loss: Callable[..., Loss]
    class_outputs: dict[str, np.ndarray]
    anchors: Callable[[Tree, Size], list[Float[Array, "cells shapes 4"]]] | None = None
    check_size: Callable[[Size], None] = lambda size: None
    network: Any = None
    postprocess: Callable[..., Detections] | None = None


class Task(NamedTuple):
    """All that the engine knows about what it trains.

    Attributes:
        init: key -> (params, stats).
        batch: (step, positions) -> the examples at those positions of that step's global batch.
            The leading axes of every array in the result are those of `positions`.
        size: step -> the input size, which is the compiled step's only static argument.
        loss: (params, stats, examples, keys, images_seen, size) -> (Loss, stats), where examples,
            keys and the Loss have one leading axis. By naming them as keyword-only arguments, it
            also gets `constants`, and `ema_weights`: the (params, stats) that are evaluated.
        evaluate: (params, stats) -> scores by name, or None if there is no validation data.
        describe: (step, positions) -> those examples' names, for error messages.
        constants: Arrays that every device holds, and that are never trained or saved.
    """

    init: Callable[[Array], Weights]
    batch: Callable[[int, np.ndarray], Tree]
    size: Callable[[int], Any]
    loss: Callable[..., tuple[Loss, Tree]]
    evaluate: Callable[[Tree, Tree], dict[str, Any]] | None = None
    describe: Callable[[int, np.ndarray], list[str]] | None = None
    constants: Tree = None


def as_size(size: int | Sequence[int]) -> Size:
    """Returns (height, width) from a pair, or from the side of a square."""
    height, width = (size, size) if isinstance(size, int) else size
    return int(height), int(width)
