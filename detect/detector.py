"""A trained model as a function of pictures."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np

from detect import data, tiling
from detect.buckets import Location
from detect.data.resize import Placement
from detect.engine import devices
from detect.errors import UserError
from detect.evaluation import BATCH_ON_ACCELERATOR
from detect.found import Found
from detect.inference import Pipeline, chunks, in_pixels, one_behind, unstack
from detect.models import store
from detect.plurals import counted
from detect.structures import Detections, Size, Tree
from detect.threads import CORES, ahead

DEFAULT_THRESHOLD = 0.3
SHARE = 4
"""The pictures that a thread decodes at a time for an accelerator."""


@dataclasses.dataclass(eq=False)
class _Job:
    """One picture on its way through the network, as one input or as one for each tile."""

    picture: Any
    size: Size
    inputs: list[tuple[np.ndarray, Placement]]
    tiles: list[tiling.Tile]
    error: UserError | None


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
        return (
            f"Detector({family}, {counted(len(self.classes), 'class')}, input {width} x {height})"
        )

    @overload
    def __call__(
        self, pictures: list | tuple, threshold: float = ..., *, tile: bool = ...
    ) -> list[Found]: ...
    @overload
    def __call__(self, pictures: Any, threshold: float = ..., *, tile: bool = ...) -> Found: ...
    def __call__(
        self, pictures: Any, threshold: float = DEFAULT_THRESHOLD, *, tile: bool = False
    ) -> Found | list[Found]:
        """The objects that score above `threshold` in a path, an RGB array or a PIL image.

        A list of pictures gives a list of results. With `tile`, a picture that is larger than the
        input is also searched in parts, which finds smaller objects.
        """
        several = isinstance(pictures, list | tuple) or getattr(pictures, "ndim", 0) == 4
        found = []
        for result in self.stream(pictures if several else [pictures], threshold, tile=tile):
            if isinstance(result, UserError):
                raise result
            found.append(result)
        return found if several else found[0]

    def stream(
        self, pictures: Iterable[Any], threshold: float = DEFAULT_THRESHOLD, *, tile: bool = False
    ) -> Iterator[Found | UserError]:
        """Each picture's result in turn, or the error that says why it cannot be read."""
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold is {threshold}, but scores run from 0 to 1.")
        prepare = functools.partial(self._prepare, tile=tile)
        jobs: Iterator[_Job]
        if operator.length_hint(pictures) == 1:
            jobs = map(prepare, pictures)
        elif devices.is_accelerator() and not tile:
            # Thousands of pictures a second must not each wake a thread.
            shares = ahead(
                lambda share: [*map(prepare, share)], chunks(pictures, SHARE), depth=CORES
            )
            jobs = itertools.chain.from_iterable(shares)
        else:
            jobs = ahead(prepare, pictures, depth=2)
        inputs = ((job, *one) for job in jobs for one in job.inputs)
        for job, own in itertools.groupby(self._run(inputs, threshold), operator.itemgetter(0)):
            yield job.error or self._found(job, [part for _, part in own])

    def _prepare(self, picture: Any, tile: bool) -> _Job:
        try:
            pixels, error = data.decode(picture), None
        except UserError as unreadable:  # A blank keeps its place in the batch.
            pixels, error = np.zeros((1, 1, 3), np.uint8), unreadable
        size = pixels.shape[0], pixels.shape[1]
        tiles = tiling.tiles(size, self.pipeline.size) if tile else []
        views = [one.crop(pixels) for one in tiles] or [pixels]
        return _Job(picture, size, [*map(self.pipeline.prepare, views)], tiles, error)

    def _run(
        self, inputs: Iterator[tuple[_Job, np.ndarray, Placement]], threshold: float
    ) -> Iterator[tuple[_Job, tiling.Part]]:
        """What is found in each input. There are two batch sizes, so at most two compilations."""
        worthwhile = BATCH_ON_ACCELERATOR // 4
        first = list(itertools.islice(inputs, worthwhile)) if devices.is_accelerator() else []
        size = BATCH_ON_ACCELERATOR if len(first) == worthwhile else 1

        def launch(batch: list[tuple[_Job, np.ndarray, Placement]]) -> Detections:
            images = [image for _, image, _ in batch]
            images += images[-1:] * (size - len(batch))
            # Only a CPU must have its input in place before the call: see `devices.put`.
            inputs = np.stack(images) if devices.is_accelerator() else devices.put(np.stack(images))
            return self._forward(inputs, _on_device(float(threshold)))

        for batch, detections in one_behind(launch, chunks(itertools.chain(first, inputs), size)):
            each = unstack(jax.device_get(detections))
            for (job, _, placement), one in zip(batch, each, strict=False):
                yield job, in_pixels(one, placement)

    def _found(self, job: _Job, parts: list[tiling.Part]) -> Found:
        nms = self.pipeline.spec["nms"]
        boxes, scores, ids = tiling.merge(job.tiles, parts, nms) if parts[1:] else parts[0]
        return Found(
            boxes, scores, ids, [self.classes[i] for i in ids.tolist()], job.picture, job.size
        )


@functools.lru_cache(maxsize=16)
def _on_device(threshold: float) -> jax.Array:
    """Spares each call a transfer."""
    return jax.device_put(np.float32(threshold))


def load(
    model: Location,
    *,
    image_size: int | Sequence[int] | None = None,
    precision: str = "auto",
    hierarchy_threshold: float | None = None,
    trust: Collection[str] = (),
) -> Detector:
    """Opens a run directory or a model directory.

    Args:
        model: The directory.
        image_size: The input's side or (height, width), if not the one that it was trained at.
        precision: "bfloat16", "float32", or "auto" for the first on accelerators alone.
        hierarchy_threshold: For a model with a tree: the higher, the more general its labels.
        trust: Modules outside `detect` that the model may import.
    """
    devices.cache_compilations()
    stored = store.load_whole(Path(model), trust)
    spec = stored.spec
    if hierarchy_threshold is not None:
        if not spec.get("tree") or not 0 <= hierarchy_threshold <= 1:
            raise UserError(
                "A hierarchy threshold lies from 0 to 1, and needs a model with a tree."
            )
        spec = spec | {"hierarchy_threshold": hierarchy_threshold}
    pipeline = Pipeline.of(spec, devices.compute_dtype(precision), image_size)
    return Detector(pipeline, stored.params, stored.stats)
