"""Scores a model on samples, on all devices, with each picture counted once."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from detect import hierarchy, metrics, ops
from detect.data import Samples
from detect.data.loader import box_capacity, padded_targets
from detect.data.resize import Placement
from detect.engine import devices
from detect.inference import Pipeline, chunks, in_pixels, one_behind, stack, unstack
from detect.models.spec import variable_shapes
from detect.progress import track
from detect.results import Results
from detect.structures import Detections, Loss, Targets, Tree
from detect.threads import ahead

BATCH_ON_ACCELERATOR = 32
BATCH_ON_CPU = 4


class Evaluator:
    """(samples, params, stats) -> scores. It compiles once for all samples and weights."""

    def __init__(
        self,
        pipeline: Pipeline,
        metric: str,
        *,
        batch_size: int | None = None,
        loss: Callable[..., Loss] | None = None,
        capacity: int | None = None,
    ) -> None:
        """With a `loss`, on up to `capacity` boxes a picture, the scores include `eval_loss`.

        `batch_size` is for each device.
        """
        self._pipeline, self._metric, self._loss, self._capacity = pipeline, metric, loss, capacity
        default = BATCH_ON_ACCELERATOR if devices.is_accelerator() else BATCH_ON_CPU
        self._batch_size = (batch_size or default) * jax.device_count()
        self._forward = devices.parallel(self._on_device, static=(0,))

    def __call__(self, samples: Samples, params: Tree, stats: Tree) -> dict[str, Any]:
        return self.score(samples, params, stats)[0]

    def compile(self, samples: Samples) -> None:
        """Does the compiling that scoring these samples needs, without any weights."""
        shapes, pipeline = variable_shapes(self._pipeline.model), self._pipeline
        image = jax.ShapeDtypeStruct((*pipeline.size, 3), np.uint8)
        one = image, np.zeros(4), padded_targets(samples, np.array(0), self._capacity_for(samples))
        devices.compile_ahead(
            self._forward,
            self._scored(samples),
            devices.replica_shapes((shapes["params"], shapes["stats"])),
            *devices.replica_shapes(one, self._batch_size // jax.device_count()),
        )

    def score(self, samples: Samples, params: Tree, stats: Tree) -> tuple[dict[str, Any], Results]:
        """The scores, and the detections that earned them."""
        found, loss_sum, count = [], 0.0, 0.0
        pictures = self._run(samples, devices.replicate((params, stats)))
        pictures = track(pictures, "Evaluating", len(samples))
        for row, (detections, loss, placement) in enumerate(pictures):
            boxes, scores, labels = in_pixels(detections, placement)
            found.append((np.full(len(labels), row), boxes, scores, labels))
            loss_sum, count = loss_sum + float(loss[0]), count + float(loss[1])
        results = Results(*map(np.concatenate, zip(*found, strict=True)))
        if tree := self._pipeline.spec.get("tree"):
            summary = hierarchy.score(self._metric, samples, results, tree)
        else:
            summary = metrics.score(self._metric, samples, results)
        return summary | ({"eval_loss": loss_sum / max(count, 1)} if self._loss else {}), results

    def _run(self, samples: Samples, weights: Tree) -> Iterator[tuple[Detections, Tree, Placement]]:
        """Every picture's detections, (loss, count) and placement, in order, on every host."""
        pictures = samples.pictures
        assert pictures is not None
        positions = devices.local_positions(self._batch_size)[:, 0]
        starts = range(0, len(samples), self._batch_size)
        # The last picture also fills the last batch, and those copies are dropped below.
        batches = [np.minimum(start + positions, len(samples) - 1) for start in starts]
        prepared = ahead(
            lambda row: self._pipeline.prepare(pictures[row]),
            np.ravel(batches),
            depth=2 * positions.size,
        )
        scored, capacity = self._scored(samples), self._capacity_for(samples)

        def launch(batch: tuple[np.ndarray, list[Tree]]) -> Tree:
            rows, inputs = batch
            images, placements = stack(inputs, rows.shape)
            arguments = images, placements.window, padded_targets(samples, rows, capacity)
            return *self._forward(scored, weights, *devices.shard(arguments)), placements

        work = zip(batches, chunks(prepared, positions.size), strict=True)
        for start, (_, result) in zip(starts, one_behind(launch, work), strict=True):
            yield from unstack(devices.gather(result))[: len(samples) - start]

    def _capacity_for(self, samples: Samples) -> int:
        return self._capacity or box_capacity(samples)

    def _scored(self, samples: Samples) -> tuple[int, ...]:
        """A model with a tree scores the samples' classes, in place of choosing one node a box."""
        return tuple(hierarchy.used_classes(samples)) if "scored" in self._pipeline.spec else ()

    def _on_device(
        self, scored: tuple[int, ...], weights: Tree, images: Tree, windows: Tree, targets: Targets
    ) -> Tree:
        pipeline, loss_function = self._pipeline, self._loss
        if scored:
            pipeline = Pipeline.of(
                pipeline.spec | {"scored": scored}, pipeline.dtype, pipeline.size
            )

        def loss_and_count(outputs: Tree, window: Tree, targets: Targets) -> Tree:
            if loss_function is None:
                return jnp.zeros(2)
            targets = ops.reframe(targets, window)
            loss = pipeline.model.loss(loss_function, outputs, targets, pipeline.size, jnp.inf)
            return jnp.stack([sum(loss.terms.values()), loss.count])

        outputs = pipeline.outputs(weights, images)
        return pipeline.detections(outputs), jax.vmap(loss_and_count)(outputs, windows, targets)
