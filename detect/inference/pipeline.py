"""From images to detections: the one path that prediction, scoring and export share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, UInt8

from detect import data, ops
from detect.data.resize import LETTERBOX_GREY, Placement, preprocess
from detect.engine.devices import full_precision
from detect.models import build
from detect.models.spec import Spec, check_image_size, check_spec
from detect.structures import Detections, Model, Size, Tree, Weights, as_size

Candidates = tuple[Array, Array, Array | None]
"""The decoded boxes, scores and labels that `ops.nms` takes."""
PixelDetections = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One image's boxes in its own pixels, its scores and its labels, without padding."""


class Pipeline(NamedTuple):
    """A model at one input size and precision. It holds no weights.

    `preprocess` runs on the host. `outputs`, `decode` and `suppress` follow in that order on the
    device, each on a batch.
    """

    spec: Spec
    model: Model
    size: Size
    dtype: np.dtype

    @classmethod
    def of(cls, spec: Spec, dtype: np.dtype, image_size: int | Sequence[int] | None) -> "Pipeline":
        """Builds the pipeline of a spec, by default at the size that it was trained at."""
        check_spec(spec)
        check_image_size(image_size or spec["image_size"])
        model, size = build(**spec), as_size(image_size or spec["image_size"])
        model.check_size(size)
        return cls(spec, model, size, dtype)

    @property
    def nms(self) -> dict[str, Any]:
        """Every setting of `ops.nms`."""
        return (ops.nms.__kwdefaults__ or {}) | self.spec["nms"]

    def with_threshold(self, threshold: Array | float) -> "Pipeline":
        """Returns the same pipeline with another score threshold, which may be traced."""
        return self._replace(spec=self.spec | {"nms": self.nms | {"score_threshold": threshold}})

    def preprocess(self, image: Any) -> tuple[np.ndarray, Placement]:
        """Decodes anything that `data.decode` takes, and resizes it by the model's stored rule."""
        return preprocess(data.decode(image), self.size, **self.spec["resize"])

    def outputs(self, weights: Weights, images: UInt8[Array, "n h w 3"]) -> Tree:
        """Runs the network."""
        with full_precision(self.dtype):
            return self.model.apply(*weights, images.astype(self.dtype))[0]

    def decode(self, outputs: Tree) -> Candidates:
        """Turns the network's outputs into boxes and scores."""
        return jax.vmap(lambda one: self.model.decode(one, self.size))(outputs)

    def suppress(self, candidates: Candidates) -> Detections:
        """Applies non-maximum suppression."""
        return jax.vmap(lambda *one: ops.nms(*one, **self.nms))(*candidates)

    def detect(self, weights: Weights, images: UInt8[Array, "n h w 3"]) -> Detections:
        """Runs all three steps on the device."""
        return self.suppress(self.decode(self.outputs(weights, images)))

    def metadata(self) -> dict[str, Any]:
        """Returns what the user of an export needs to prepare its input and read its results."""
        resize = self.spec["resize"]
        if resize.get("mode") == "letterbox":
            resize = resize | {"fill": LETTERBOX_GREY}
        classes, size = list(self.spec["classes"]), list(self.size)
        return {"classes": classes, "image_size": size, "resize": resize, "nms": self.nms}


def to_pixels(detections: Detections, placement: Placement) -> PixelDetections:
    """Maps one image's detections back onto it, and drops padding and boxes of no area."""
    boxes, scores, labels = map(np.asarray, detections)
    boxes = placement.to_pixels(boxes[: np.count_nonzero(labels >= 0)])
    (kept,) = np.nonzero((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))
    return boxes[kept], scores[kept], labels[kept]
