"""Runs a model in JAX."""

import functools
import itertools
from collections.abc import Iterator

import jax
import numpy as np

from detect.engine import devices
from detect.inference.batching import BATCH_ON_ACCELERATOR, map_batches
from detect.inference.hoisting import hoist
from detect.inference.pipeline import Pipeline
from detect.inference.runtime import Runtime
from detect.structures import Detections, Tree, Weights

FEWEST_TO_BATCH = BATCH_ON_ACCELERATOR // 4


class JaxRuntime(Runtime):
    """A pipeline with its weights on the device. It compiles once for each batch size."""

    def __init__(self, pipeline: Pipeline, weights: Weights) -> None:
        super().__init__(pipeline.spec["fn"].partition(":")[2], pipeline.metadata())
        self.pipeline, self.weights = pipeline, jax.device_put(weights)

        def detect(weights: Weights, images: Tree, threshold: Tree) -> Detections:
            return pipeline.with_nms(score_threshold=threshold).detect(weights, images)

        self._detect = hoist(detect, self.weights)

    @property
    def batch_size(self) -> int:  # type: ignore[override]
        return BATCH_ON_ACCELERATOR if devices.is_accelerator() else 1

    def __call__(self, images: np.ndarray, threshold: float) -> Detections:
        # Only a CPU must have its input in place before the call: see `devices.put`.
        placed = images if devices.is_accelerator() else devices.put(images)
        return self._detect(placed, _on_device(float(threshold)))

    def stream(self, inputs: Iterator[np.ndarray], threshold: float) -> Iterator[Detections]:
        first = list(itertools.islice(inputs, min(self.batch_size, FEWEST_TO_BATCH)))
        batch_size = self.batch_size if len(first) == FEWEST_TO_BATCH else 1
        forward = functools.partial(self, threshold=threshold)
        return map_batches(forward, itertools.chain(first, inputs), batch_size)


@functools.lru_cache(maxsize=16)
def _on_device(threshold: float) -> jax.Array:
    """Caches a threshold on the device, which saves each call a transfer."""
    return jax.device_put(np.float32(threshold))
