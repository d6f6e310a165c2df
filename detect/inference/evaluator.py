"""Scores a model on samples, on all devices, with each image counted once."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from detect import ops
from detect.common.concurrency import prefetch_map
from detect.common.progress import track
from detect.data import Results, Samples
from detect.data.loader import box_capacity, padded_targets
from detect.data.resize import Placement
from detect.data.streaming import threads_for
from detect.engine import devices
from detect.inference.batching import BATCH_ON_ACCELERATOR, map_batches
from detect.inference.pipeline import Pipeline
from detect.inference.runtime import to_pixels
from detect.metrics.summary import summarise
from detect.models.spec import variable_shapes
from detect.structures import Detections, Loss, Targets, Tree, Weights

BATCH_ON_CPU = 4
TIMED_BATCHES = 4


class Evaluator:
    """Computes scores from (samples, params, stats), and compiles once for all of them.

    Args:
        pipeline: The model.
        metric: One of `metrics.METRICS`.
        batch_size: For each device.
        loss: If given, the scores include its value as `eval_loss`.
        max_boxes: The most boxes of an image that the loss sees.
        deterministic: Whether a GPU must give the same bits each time.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        metric: str = "coco",
        *,
        batch_size: int | None = None,
        loss: Callable[..., Loss] | None = None,
        max_boxes: int | None = None,
        deterministic: bool = False,
    ) -> None:
        self._pipeline, self._metric = pipeline, metric
        self._loss, self._max_boxes = loss, max_boxes
        default = BATCH_ON_ACCELERATOR if devices.is_accelerator() else BATCH_ON_CPU
        self._batch_size = (batch_size or default) * jax.device_count()
        forward = functools.partial(_detect_with_loss, pipeline, loss)
        self._forward = devices.parallel(forward, static=(0,), deterministic=deterministic)
        self._latest: tuple[Samples, Weights, Results, float] | None = None

    def __call__(self, samples: Samples, params: Tree, stats: Tree) -> dict[str, Any]:
        return self.score(samples, (params, stats))[0]

    def compile(self, samples: Samples) -> None:
        """Compiles the program for these samples ahead of time. It needs no weights."""
        shapes = variable_shapes(self._pipeline.model)
        image = jax.ShapeDtypeStruct((*self._pipeline.size, 3), np.uint8)
        example = image, np.zeros(4), padded_targets(samples, np.array(0), self._capacity(samples))
        devices.compile_ahead(
            self._forward,
            self._scored_nodes(samples),
            devices.replica_shapes((shapes["params"], shapes["stats"])),
            *devices.replica_shapes(example, self._batch_size // jax.device_count()),
        )

    def seconds_per_image(self, samples: Samples, weights: Weights) -> float:
        """Times a few images, after a batch that warms up."""
        placed = devices.replicate(weights)
        for count in (1, self._batch_size * (TIMED_BATCHES if devices.is_accelerator() else 1)):
            start = time.perf_counter()
            list(self._predict(samples.take(np.arange(count) % len(samples)), placed))
        return (time.perf_counter() - start) / count

    def score(
        self, samples: Samples, weights: Weights, threshold: float | None = None
    ) -> tuple[dict[str, Any], Results]:
        """Returns the scores, and the detections that they were computed from.

        The threshold is by default the spec's, or else the best on these samples. A repeat of the
        latest call, as a run's final scoring often is, detects nothing again.
        """
        weights, latest, spec = jax.device_get(weights), self._latest, self._pipeline.spec
        if not (latest and latest[0] is samples and _are_equal(latest[1], weights)):
            latest = self._latest = samples, weights, *self.detect(samples, weights)
        results, loss = latest[2:]
        options = {"floor": self._pipeline.nms["score_threshold"], "tree": spec.get("tree")}
        scores = summarise(
            self._metric, samples, results, spec.get("threshold", threshold), **options
        )
        return scores | {"eval_loss": loss} if self._loss else scores, results

    @property
    def latest_results(self) -> Results:
        """The detections behind the latest scores."""
        assert self._latest
        return self._latest[2]

    def detect(self, samples: Samples, weights: Weights) -> tuple[Results, float]:
        """Returns the detections on every image, and the mean loss."""
        outputs = self._predict(samples, devices.replicate(weights))
        per_image, loss_sum, count = [], 0.0, 0.0
        for detections, loss, placement in track(outputs, "Evaluating", len(samples)):
            per_image.append(to_pixels(detections, placement))
            loss_sum, count = loss_sum + float(loss[0]), count + float(loss[1])
        return Results.of(per_image), loss_sum / max(count, 1)

    def _predict(
        self, samples: Samples, weights: Weights
    ) -> Iterator[tuple[Detections, Tree, Placement]]:
        """Yields every image's detections, (loss, count) and placement, in order, on every host."""
        files = samples.pictures
        assert files is not None
        positions = devices.local_positions(self._batch_size)[:, 0]  # (devices, examples)
        starts = np.arange(0, len(samples), self._batch_size)
        # Every host must run as many batches, so the last image fills the last one.
        local_rows = np.minimum(starts[:, None] + positions.ravel(), len(samples) - 1).ravel()
        examples = prefetch_map(
            lambda row: (row, *self._pipeline.preprocess(files[row])),
            local_rows,
            workers=(threads := threads_for(files)),
            depth=max(2 * positions.size, threads),
        )
        nodes, capacity = self._scored_nodes(samples), self._capacity(samples)

        def forward(batch: Tree) -> Tree:
            rows, images, placements = jax.tree.map(
                lambda x: x.reshape(*positions.shape, *x.shape[1:]), batch
            )
            arguments = images, placements.window, padded_targets(samples, rows, capacity)
            return *self._forward(nodes, weights, *devices.shard(arguments)), placements

        outputs = map_batches(forward, examples, positions.size, fetch=devices.gather)
        return itertools.islice(outputs, len(samples))

    def _capacity(self, samples: Samples) -> int:
        return self._max_boxes or box_capacity(samples)

    def _scored_nodes(self, samples: Samples) -> tuple[int, ...]:
        """A model with a tree scores each of the samples' classes, and does not descend."""
        return tuple(samples.used_labels) if "scored" in self._pipeline.spec else ()


def _are_equal(first: Weights, second: Weights) -> bool:
    return all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second)))


def _detect_with_loss(
    pipeline: Pipeline,
    loss_function: Callable[..., Loss] | None,
    nodes: tuple[int, ...],
    weights: Weights,
    images: Tree,
    windows: Tree,
    targets: Targets,
) -> tuple[Detections, Tree]:
    """Returns the detections and each image's (loss, count), on one device."""
    if nodes:
        pipeline = Pipeline.of(pipeline.spec | {"scored": nodes}, pipeline.precision, pipeline.size)

    def loss_and_count(outputs: Tree, window: Tree, targets: Targets) -> Tree:
        if loss_function is None:
            return jnp.zeros(2)
        targets = ops.reframe(targets, window)
        loss = pipeline.model.loss(loss_function, outputs, targets, pipeline.size, jnp.inf)
        return jnp.stack([sum(loss.terms.values()), loss.count])

    outputs = pipeline.outputs(weights, images)
    detections = pipeline.suppress(pipeline.decode(outputs))
    return detections, jax.vmap(loss_and_count)(outputs, windows, targets)
