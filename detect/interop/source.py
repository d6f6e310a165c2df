"""What an export is made from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from detect import ops
from detect.data.resize import LETTERBOX_GREY
from detect.structures import Detections, Size

Candidates = tuple[Array, Array, Array | None]
"""The boxes, scores and labels that `ops.nms` takes."""


class Source(NamedTuple):
    """A model with its weights, at one input size."""

    candidates: Callable[[Array], Candidates]  # Of a batch of uint8 inputs.
    nms: dict[str, Any]  # Every setting of `ops.nms`.
    size: Size
    classes: Sequence[str]
    resize: dict[str, str]

    def suppress(self, candidates: Candidates) -> Detections:
        """The detections among a batch's candidates."""
        return jax.vmap(lambda *one: ops.nms(*one, **self.nms))(*candidates)

    def metadata(self) -> dict[str, Any]:
        """What a user of the file must know to feed it and to read its results."""
        bars = {"fill": LETTERBOX_GREY} if self.resize.get("mode") == "letterbox" else {}
        return {
            "classes": list(self.classes),
            "image_size": list(self.size),
            "resize": self.resize | bars,
            "nms": self.nms,
        }
