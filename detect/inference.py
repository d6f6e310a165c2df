"""From pictures to detections: the one path that evaluation and prediction share."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array, UInt8

from detect import data, ops
from detect.data.resize import Placement, fit
from detect.models import build
from detect.models.spec import Spec
from detect.structures import Detections, Model, Size, Tree, as_size

T = TypeVar("T")


class Pipeline(NamedTuple):
    """A model at one input size and precision. It holds no weights."""

    spec: Spec
    model: Model
    size: Size
    dtype: np.dtype

    @classmethod
    def of(cls, spec: Spec, dtype: np.dtype, image_size: int | Sequence[int] | None) -> "Pipeline":
        """The pipeline of a spec, by default at the size that it was trained at."""
        model, size = build(**spec), as_size(image_size or spec["image_size"])
        model.check_size(size)
        return cls(spec, model, size, dtype)

    def prepare(self, picture: Any) -> tuple[np.ndarray, Placement]:
        """On the host: anything that `data.decode` takes, resized by the model's stored rule."""
        return fit(data.decode(picture), self.size, **self.spec["resize"])

    def outputs(self, weights: tuple[Tree, Tree], images: UInt8[Array, "n h w 3"]) -> Tree:
        """On the device: the network's outputs."""
        return self.model.apply(*weights, images.astype(self.dtype))[0]

    def detections(self, outputs: Tree, threshold: Array | None = None) -> Detections:
        """On the device: a batch's detections, by default down to the spec's threshold."""
        settings = self.spec["nms"] | ({} if threshold is None else {"score_threshold": threshold})
        return jax.vmap(lambda one: ops.nms(*self.model.decode(one, self.size), **settings))(
            outputs
        )


def in_pixels(
    detections: Detections, placement: Placement
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One picture's boxes in its own pixels, its scores and its labels, without the padding."""
    boxes, scores, labels = map(np.asarray, detections)
    boxes = placement.to_pixels(boxes[: np.count_nonzero(labels >= 0)])
    (real,) = np.nonzero((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))
    return boxes[real], scores[real], labels[real]


def stack(trees: Sequence[Tree], shape: tuple[int, ...] = (-1,)) -> Tree:
    """Trees of host arrays as one, whose arrays have new leading axes of this shape."""
    return jax.tree.map(lambda *xs: np.stack(xs).reshape(*shape, *np.shape(xs[0])), *trees)


def unstack(tree: Tree) -> list[Tree]:
    """One tree for each entry along the leading axis of host arrays."""
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, entry) for entry in zip(*leaves, strict=True)]


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, and then of what is left."""
    items = iter(items)
    while chunk := list(itertools.islice(items, size)):
        yield chunk


def one_behind(launch: Callable[[T], Any], items: Iterable[T]) -> Iterator[tuple[T, Any]]:
    """Yields each item with its result once the next is launched, so the device never idles."""
    launched = []
    for item in items:
        launched.append((item, launch(item)))
        if len(launched) > 1:
            yield launched.pop(0)
    yield from launched
