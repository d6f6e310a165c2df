"""From images to detections: the one path that prediction, scoring and export share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from detect import data, ops
from detect.data.classes import match_classes
from detect.data.resize import FILLS, Placement, preprocess
from detect.engine.devices import full_precision
from detect.errors import UserError, suggest
from detect.models import build
from detect.models.spec import Spec, check_image_size, check_spec
from detect.structures import Detections, Model, Size, Tree, Weights, as_size

DEFAULT_THRESHOLD = 0.3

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
    chosen: tuple[int, ...] = ()  # The labels of the classes that it finds, if not all.

    @classmethod
    def of(cls, spec: Spec, dtype: np.dtype, image_size: int | Sequence[int] | None) -> "Pipeline":
        """Builds the pipeline of a spec, by default at the size that it was trained at."""
        check_spec(spec)
        check_image_size(image_size or spec["image_size"])
        model, size = build(**spec), as_size(image_size or spec["image_size"])
        model.check_size(size)
        return cls(spec, model, size, dtype)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the labels that it gives."""
        names = self.spec["classes"]
        return tuple(names[label] for label in self.chosen or range(len(names)))

    @property
    def threshold(self) -> float:
        """The score that a prediction must pass by default."""
        return self.spec.get("threshold", DEFAULT_THRESHOLD)

    @property
    def nms(self) -> dict[str, Any]:
        """Every setting of `ops.nms`."""
        return (ops.nms.__kwdefaults__ or {}) | self.spec["nms"]

    def with_threshold(self, threshold: Array | float) -> "Pipeline":
        """Returns the same pipeline with another score threshold, which may be traced."""
        return self._replace(spec=self.spec | {"nms": self.nms | {"score_threshold": threshold}})

    def only(self, classes: Sequence[str] | None) -> "Pipeline":
        """Returns a pipeline that finds only these of the model's classes, or for None all."""
        names = self.spec["classes"]
        if classes is None or list(classes) == names:
            return self
        if -1 in (labels := match_classes(classes, names).tolist()):
            unknown = classes[labels.index(-1)]
            raise UserError(f"The model has no class {unknown!r}. {suggest(unknown, names)}")
        chosen = tuple(dict.fromkeys(labels))
        if "scored" in self.spec:  # In a tree, a node then stands for its descendants too.
            return self.of(self.spec | {"scored": chosen}, self.dtype, self.size)._replace(
                chosen=chosen
            )
        return self._replace(chosen=chosen)

    def preprocess(self, image: Any) -> tuple[np.ndarray, Placement]:
        """Decodes anything that `data.decode` takes, and resizes it by the model's stored rule."""
        return preprocess(data.decode(image), self.size, **self.spec["resize"])

    def outputs(self, weights: Weights, images: UInt8[Array, "n h w 3"]) -> Tree:
        """Runs the network."""
        with full_precision(self.dtype):
            return self.model.apply(*weights, images.astype(self.dtype))[0]

    def decode(self, outputs: Tree) -> Candidates:
        """Turns the network's outputs into boxes and scores."""
        candidates = jax.vmap(lambda one: self.model.decode(one, self.size))(outputs)
        return self._keep_chosen(*candidates) if self.chosen else candidates

    def suppress(self, candidates: Candidates) -> Detections:
        """Applies non-maximum suppression."""
        return jax.vmap(lambda *one: ops.nms(*one, **self.nms))(*candidates)

    def detect(self, weights: Weights, images: UInt8[Array, "n h w 3"]) -> Detections:
        """Runs all three steps on the device."""
        return self.suppress(self.decode(self.outputs(weights, images)))

    def metadata(self) -> dict[str, Any]:
        """Returns what the user of an export needs to prepare its input and read its results."""
        resize = self.spec["resize"]
        if resize.get("mode") in FILLS:
            resize = resize | {"fill": FILLS[resize["mode"]]}
        classes, size = list(self.classes), list(self.size)
        return {"classes": classes, "image_size": size, "resize": resize, "nms": self.nms}

    def _keep_chosen(self, boxes: Array, scores: Array, labels: Array | None) -> Candidates:
        if labels is None:
            return boxes, jnp.stack([scores[..., label] for label in self.chosen], axis=-1), None
        is_label = (labels[..., None] == np.array(self.chosen)).astype(jnp.int32)
        is_chosen = is_label.max(axis=-1) > 0
        is_chosen = is_chosen[:, None] if scores.ndim == 3 else is_chosen
        return boxes, jnp.where(is_chosen, scores, -jnp.inf), is_label.argmax(axis=-1)


def to_pixels(detections: Detections, placement: Placement) -> PixelDetections:
    """Maps one image's detections back onto it, and drops padding and boxes of no area."""
    boxes, scores, labels = map(np.asarray, detections)
    boxes = placement.to_pixels(boxes[: np.count_nonzero(labels >= 0)])
    (kept,) = np.nonzero((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))
    return boxes[kept], scores[kept], labels[kept]
