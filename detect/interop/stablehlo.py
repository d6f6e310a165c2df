"""Writing and running a StableHLO model, as `jax.export` serialises it."""

import io
import json
import zipfile

import jax
import numpy as np
from jaxtyping import Array

from detect.inference.pipeline import Pipeline
from detect.structures import Detections, Weights

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
METADATA_FILE = "metadata.json"


def serialise(pipeline: Pipeline, weights: Weights) -> bytes:
    """Returns the StableHLO file's content, with a zip archive of its metadata appended.

    JAX's format has no field for metadata. It is read from the front and a zip archive from the
    back, so each reader ignores the other's part.
    """

    def detect(images: Array) -> dict[str, Array]:
        return pipeline.detect(weights, images)._asdict()

    shape = (*jax.export.symbolic_shape("batch"), *pipeline.size, 3)
    exported = jax.export.export(jax.jit(detect), platforms=PLATFORMS)(
        jax.ShapeDtypeStruct(shape, np.uint8)
    )
    file = io.BytesIO(exported.serialize())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(METADATA_FILE), json.dumps(pipeline.metadata()))
    return file.getvalue()


def run(content: bytes, images: np.ndarray) -> Detections:
    """Runs a StableHLO file's content on a batch with JAX."""
    return Detections(**jax.device_get(jax.export.deserialize(bytearray(content)).call(images)))
