"""A trained model as a function from images to predictions."""

import dataclasses
import itertools
import operator
import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any, overload

import numpy as np

from detect import data
from detect.common.concurrency import CORES, prefetch_map
from detect.common.progress import track
from detect.common.text import pluralise
from detect.data.resize import Placement
from detect.data.videos import is_video
from detect.errors import UserError
from detect.inference import tiling
from detect.inference.prediction import Labels, Prediction
from detect.inference.runtime import PixelDetections, Runtime, to_pixels
from detect.structures import Size

IMAGES_PER_TASK = 4
"""For an accelerator, a thread decodes this many at a time, since waking it costs as much."""


@dataclasses.dataclass(eq=False)
class _Job:
    """One image on its way through the network, as one input or as one for each tile."""

    image: Any
    size: Size
    tiles: list[tiling.Tile]
    error: UserError | None


_Input = tuple[_Job, np.ndarray, Placement]


class Detector:
    """Finds objects in images of any size, without compiling again. `detect.load` makes one."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.classes, self.threshold = runtime, runtime.classes, runtime.threshold

    def __repr__(self) -> str:
        height, width = self.runtime.size
        classes = pluralise(len(self.classes), "class")
        return f"Detector({self.runtime.name}, {classes}, input {width} x {height})"

    @overload
    def __call__(
        self, images: list | tuple, threshold: float | None = ..., *, tile: bool = ...
    ) -> list[Prediction]: ...
    @overload
    def __call__(
        self, images: Any, threshold: float | None = ..., *, tile: bool = ...
    ) -> Prediction: ...
    def __call__(
        self, images: Any, threshold: float | None = None, *, tile: bool = False
    ) -> Prediction | list[Prediction]:
        """Finds the objects that score above `threshold` in a path, an RGB array or a PIL image.

        A list of images gives a list of predictions. With `tile`, an image that is larger than the
        input is also searched in tiles, which finds smaller objects. The default threshold is the
        model's own.
        """
        is_batch = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        results = self.stream(images if is_batch else [images], threshold, tile=tile)
        predictions = [*map(_unless_error, results)]
        return predictions if is_batch else predictions[0]

    def stream(
        self, images: Iterable[Any], threshold: float | None = None, *, tile: bool = False
    ) -> Iterator[Prediction | UserError]:
        """Yields each image's prediction, or the error that says why it cannot be read.

        It reads ahead only if the number of images is known. Otherwise they may be a camera's.
        """
        threshold = self.checked_threshold(threshold)
        for group in [images] if operator.length_hint(images) else ([x] for x in images):
            inputs, upcoming = itertools.tee(self._inputs(group, tile))
            results = self.runtime.stream((pixels for _, pixels, _ in upcoming), threshold)
            parts = []
            for (job, _, placement), detections in zip(inputs, results, strict=False):
                parts.append(to_pixels(detections, placement))
                if len(parts) >= len(job.tiles):
                    yield job.error or self._prediction(job, parts)
                    parts = []

    def results(self, samples: data.Samples, *, tile: bool = False) -> data.Results:
        """Returns the detections on every image down to the least score, as metrics take them."""
        assert samples.pictures is not None
        predictions = self.stream(
            list(samples.pictures), self.runtime.nms["score_threshold"], tile=tile
        )
        each = map(_unless_error, track(predictions, "Evaluating", len(samples)))
        return data.Results.of((x.boxes, x.scores, x.class_ids) for x in each)

    def checked_threshold(self, threshold: float | None) -> float:
        """Returns a threshold that is in range, or for None the model's own."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"The threshold is {threshold}, but scores run from 0 to 1.")
        return self.threshold if threshold is None else threshold

    def _inputs(self, images: Iterable[Any], tile: bool) -> Iterator[_Input]:
        """Decodes and resizes the images, on other threads if there are several or many tiles."""

        def prepare(view: tuple[_Job, np.ndarray]) -> _Input:
            return view[0], *self.runtime.preprocess(view[1])

        def prepare_whole(image: Any) -> _Input:
            return prepare(next(self._views(image, tile=False)))

        if tile:  # Only one image, and a few of its tiles, are in memory at a time.
            return prefetch_map(prepare, (x for image in images for x in self._views(image, tile)))
        if operator.length_hint(images) == 1:
            return map(prepare_whole, images)
        if self.runtime.batch_size > 1:
            groups = itertools.batched(images, IMAGES_PER_TASK)
            prepared = prefetch_map(lambda group: [*map(prepare_whole, group)], groups, depth=CORES)
            return itertools.chain.from_iterable(prepared)
        return prefetch_map(prepare_whole, images, depth=2)

    def _views(self, image: Any, tile: bool) -> Iterator[tuple[_Job, np.ndarray]]:
        """Yields the pixels of each tile of an image, or else all of them."""
        try:
            if isinstance(image, str | os.PathLike) and is_video(PurePath(image)):
                raise UserError(
                    f"{image} is a video. Use detector.stream(detect.data.videos.Video(path))."
                )
            pixels, error = data.decode(image), None
        except UserError as unreadable:  # A blank image keeps its place in the batch.
            pixels, error = np.zeros((1, 1, 3), np.uint8), unreadable
        size = pixels.shape[0], pixels.shape[1]
        job = _Job(image, size, tiling.tiles(size, self.runtime.size) if tile else [], error)
        for view in [one.crop(pixels) for one in job.tiles] or [pixels]:
            yield job, view

    def _prediction(self, job: _Job, parts: list[PixelDetections]) -> Prediction:
        nms = self.runtime.nms
        boxes, scores, ids = tiling.merge(job.tiles, parts, nms) if len(parts) > 1 else parts[0]
        labels = Labels(self.classes[i] for i in ids.tolist())
        return Prediction(boxes, scores, ids, labels, job.image, job.size)


def _unless_error(result: Prediction | UserError) -> Prediction:
    if isinstance(result, UserError):
        raise result
    return result
