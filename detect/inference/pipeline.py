"""From images to detections: the one path that prediction, scoring and export share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from detect import data, ops
from detect.data.resize import FILLS, Placement, preprocess
from detect.engine import devices
from detect.inference.runtime import chosen_labels
from detect.models import build
from detect.models.spec import Spec, check_image_size, check_spec
from detect.structures import DEFAULT_THRESHOLD, Detections, Model, Size, Tree, Weights, as_size

Candidates = tuple[Array, Array, Array | None]
"""The decoded boxes, scores and labels that `ops.nms` takes."""


class Pipeline(NamedTuple):
    """A model at one input size and precision. It holds no weights.

    `preprocess` runs on the host. `outputs`, `decode` and `suppress` follow in that order on the
    device, each on a batch.
    """

    spec: Spec
    model: Model
    size: Size
    precision: str  # One of `devices.PRECISIONS`.
    chosen: tuple[int, ...] = ()  # The labels of the classes that it finds, if not all.

    @classmethod
    def of(cls, spec: Spec, precision: str, image_size: int | Sequence[int] | None) -> "Pipeline":
        """Builds the pipeline of a spec, by default at the size that it was trained at."""
        check_spec(spec)
        check_image_size(image_size or spec["image_size"])
        model, size = build(**spec), as_size(image_size or spec["image_size"])
        model.check_size(size)
        precision, dtype = devices.fastest(precision), devices.compute_dtype(precision)
        return cls(spec, model, size, dtype.name if precision == "auto" else precision)

    @property
    def dtype(self) -> np.dtype:
        """That of the feature maps."""
        return devices.compute_dtype(self.precision)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the labels that it gives."""
        names = self.spec["classes"]
        return tuple(names[label] for label in self.chosen or range(len(names)))

    @property
    def nms(self) -> dict[str, Any]:
        """Every setting of `ops.nms`."""
        return (ops.nms.__kwdefaults__ or {}) | self.spec["nms"]

    def with_nms(self, **settings: Any) -> "Pipeline":
        """Returns the same pipeline with other settings of NMS. Its threshold may be traced."""
        return self._replace(spec=self.spec | {"nms": self.nms | settings})

    def only(self, classes: Sequence[str] | None) -> "Pipeline":
        """Returns a pipeline that finds only these of the model's classes, or for None all."""
        names = self.spec["classes"]
        if classes is None or list(classes) == names:
            return self
        chosen = chosen_labels(classes, names)
        if "scored" in self.spec:  # In a tree, a node then stands for its descendants too.
            spec: Spec = self.spec | {"scored": chosen}
            return self._replace(spec=spec, model=build(**spec), chosen=chosen)
        return self._replace(chosen=chosen)

    def preprocess(self, image: Any) -> tuple[np.ndarray, Placement]:
        """Decodes anything that `data.decode` takes, and resizes it by the model's stored rule."""
        return preprocess(data.decode(image), self.size, **self.spec["resize"])

    def outputs(self, weights: Weights, images: UInt8[Array, "n h w 3"]) -> Tree:
        """Runs the network."""
        with devices.matmul_precision(self.precision):
            return self.model.apply(*weights, images.astype(self.dtype))[0]

    def decode(self, outputs: Tree) -> Candidates:
        """Turns the network's outputs into boxes and scores."""
        candidates = jax.vmap(lambda one: self.model.decode(one, self.size))(outputs)
        return self._keep_chosen(*candidates) if self.chosen else candidates

    def suppress(self, candidates: Candidates) -> Detections:
        """Applies non-maximum suppression, or what the model has in its place."""
        postprocess = self.model.postprocess or ops.nms
        return jax.vmap(lambda *one: postprocess(*one, **self.nms))(*candidates)

    def detect(self, weights: Weights, images: UInt8[Array, "n h w 3"]) -> Detections:
        """Runs all three steps on the device."""
        return self.suppress(self.decode(self.outputs(weights, images)))

    def metadata(self) -> dict[str, Any]:
        """Returns what the user of an export needs to prepare its input and read its results."""
        resize = self.spec["resize"]
        if resize.get("mode") in FILLS:
            resize = resize | {"fill": FILLS[resize["mode"]]}
        return {
            "classes": list(self.classes),
            "image_size": list(self.size),
            "resize": resize,
            "nms": self.nms,
            "threshold": self.spec.get("threshold", DEFAULT_THRESHOLD),
        }

    def _keep_chosen(self, boxes: Array, scores: Array, labels: Array | None) -> Candidates:
        if labels is None:
            return boxes, jnp.stack([scores[..., label] for label in self.chosen], axis=-1), None
        is_label = (labels[..., None] == np.array(self.chosen)).astype(jnp.int32)
        is_chosen = is_label.max(axis=-1) > 0
        is_chosen = is_chosen[:, None] if scores.ndim == 3 else is_chosen
        return boxes, jnp.where(is_chosen, scores, -jnp.inf), is_label.argmax(axis=-1)
