"""A trained model as a function of pictures."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import jax
import numpy as np
from PIL import Image

from detect import data
from detect.engine import devices
from detect.errors import UserError
from detect.evaluation import BATCH_ON_ACCELERATOR
from detect.inference import Pipeline, chunks, in_pixels, one_behind, stack, unstack
from detect.report.draw import draw_boxes
from detect.structures import Detections, Tree
from detect.threads import ahead

DEFAULT_THRESHOLD = 0.3


@dataclasses.dataclass(frozen=True, eq=False)
class Found:
    """The objects in one picture, best first."""

    boxes: np.ndarray  # (k, 4) x1, y1, x2, y2 in pixels of the upright picture.
    scores: np.ndarray  # (k,)
    class_ids: np.ndarray  # (k,) indices into the detector's classes.
    labels: list[str]  # The classes' names.
    picture: Any = dataclasses.field(repr=False)  # As it was given.

    def __len__(self) -> int:
        return len(self.labels)

    def draw(self, at_least: int = 0) -> Image.Image:
        """The picture with its boxes, enlarged if its long side is under `at_least`."""
        captions = [
            f"{name} {score:.2f}" for name, score in zip(self.labels, self.scores, strict=True)
        ]
        pixels = data.decode(self.picture)
        return draw_boxes(pixels, self.boxes, self.class_ids, captions, at_least=at_least)

    def records(self) -> list[dict[str, Any]]:
        """One plain dictionary for each object, with its `label`, `score` and `box`."""
        rows = zip(self.labels, self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [{"label": label, "score": score, "box": box} for label, score, box in rows]


class Detector:
    """Finds objects in pictures of any size, without compiling again. `detect.load` makes one."""

    def __init__(self, pipeline: Pipeline, params: Tree, stats: Tree) -> None:
        self.pipeline, self.classes = pipeline, tuple(pipeline.spec["classes"])
        self.weights = jax.device_put((params, stats))

        @jax.jit
        def forward(weights: Tree, images: Tree, threshold: Tree) -> Detections:
            return pipeline.detections(pipeline.outputs(weights, images), threshold)

        self._forward = functools.partial(forward, self.weights)

    def __repr__(self) -> str:
        family, (height, width) = self.pipeline.spec["fn"].partition(":")[2], self.pipeline.size
        return f"Detector({family}, {len(self.classes)} classes, input {width} x {height})"

    @overload
    def __call__(self, pictures: list | tuple, threshold: float = ...) -> list[Found]: ...
    @overload
    def __call__(self, pictures: Any, threshold: float = ...) -> Found: ...
    def __call__(self, pictures: Any, threshold: float = DEFAULT_THRESHOLD) -> Found | list[Found]:
        """The objects that score above `threshold` in a path, an RGB array or a PIL image.

        A list of pictures gives a list of results.
        """
        several = isinstance(pictures, list | tuple) or getattr(pictures, "ndim", 0) == 4
        results = list(self.stream(pictures if several else [pictures], threshold))
        if errors := [result for result in results if isinstance(result, UserError)]:
            raise errors[0]
        found = [result for result in results if isinstance(result, Found)]
        return found if several else found[0]

    def stream(
        self, pictures: Sequence[Any], threshold: float = DEFAULT_THRESHOLD
    ) -> Iterator[Found | UserError]:
        """Each picture's result in turn, or the error that says why it cannot be read."""
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold is {threshold}, but scores run from 0 to 1.")
        # There are two batch sizes, so at most two compilations.
        batched = devices.is_accelerator() and len(pictures) >= BATCH_ON_ACCELERATOR // 4
        size = BATCH_ON_ACCELERATOR if batched else 1
        blank = np.zeros((*self.pipeline.size, 3), np.uint8)

        def prepare(picture: Any) -> tuple[Any, np.ndarray, Any]:
            try:
                return picture, *self.pipeline.prepare(picture)
            except UserError as error:
                return picture, blank, error

        def launch(batch: list[tuple[Any, np.ndarray, Any]]) -> Detections:
            images = [image for _, image, _ in batch] + [blank] * (size - len(batch))
            return self._forward(stack(images), np.float32(threshold))

        prepared: Iterable = (
            ahead(prepare, pictures, depth=3 * size + 2)
            if len(pictures) > 1
            else map(prepare, pictures)
        )
        for batch, detections in one_behind(launch, chunks(prepared, size)):
            for (picture, _, placement), one in zip(
                batch, unstack(jax.device_get(detections)), strict=False
            ):
                if isinstance(placement, UserError):
                    yield placement
                    continue
                boxes, scores, labels = in_pixels(one, placement)
                yield Found(boxes, scores, labels, [self.classes[i] for i in labels], picture)
