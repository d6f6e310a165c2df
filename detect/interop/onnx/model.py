"""Writes a model as an ONNX file."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array
from onnx import helper

from detect import __version__
from detect.inference.onnx_runtime import OnnxRuntime, import_onnxruntime, session
from detect.inference.pipeline import Pipeline
from detect.interop.onnx.graph import OPSET, Graph, Tensor
from detect.interop.onnx.suppression import batched_nms
from detect.interop.onnx.translation import translate
from detect.structures import Detections, Weights

MAX_DETECTIONS = 3839
"""TensorRT's TopK takes no more."""


def serialise(
    pipeline: Pipeline, weights: Weights, *, nms: bool = True, extras: Mapping[str, Any] = {}
) -> bytes:
    """Returns the ONNX file's content. Its metadata, with `extras`, has JSON in each entry.

    Without `nms`, the graph takes one image as float32 planes, and all its shapes are fixed.
    """
    classes = len(pipeline.classes)

    def detect(images: Array) -> dict[str, Array]:
        candidates = pipeline.decode(pipeline.outputs(weights, images))
        if pipeline.model.postprocess:
            return pipeline.suppress(candidates)._asdict()
        return batched_nms(*candidates, classes=classes, **pipeline.nms)._asdict()

    def decode(planes: Array) -> dict[str, Array]:
        images = planes.transpose(0, 2, 3, 1)
        boxes, scores, labels = pipeline.decode(pipeline.outputs(weights, images))
        return {"boxes": boxes, "scores": _by_class(scores, labels, classes)}

    if nms:
        graph = Graph("images", (*pipeline.size, 3), np.uint8)
    else:
        graph = Graph("images", (3, *pipeline.size), np.float32, batch_size=1)
    outputs = translate(graph, detect if nms else decode)
    model = _simplified(
        to_model(graph, {x: outputs[x] for x in Detections._fields if x in outputs})
    )
    metadata = pipeline.metadata() | dict(extras)
    helper.set_model_props(model, {key: json.dumps(x) for key, x in metadata.items()})
    return model.SerializeToString()


def run(content: bytes, images: np.ndarray) -> Detections:
    """Runs an ONNX file's content on a batch with onnxruntime, down to the file's own threshold."""
    runtime = OnnxRuntime(content)
    return runtime.unfiltered(images, runtime.nms["score_threshold"])


def to_model(graph: Graph, outputs: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Builds the ONNX model of these outputs."""
    return helper.make_model_gen_version(
        graph.finish("detect", outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="detect",
        producer_version=__version__,
    )


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """Folds constants, and batch norms into convolutions. This level adds only standard nodes."""
    level = import_onnxruntime().GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        content = model.SerializeToString()
        session(content, graph_optimization_level=level, optimized_model_filepath=str(path))
        model.graph.CopyFrom(onnx.load(path).graph)
    return model


def _by_class(scores: Array, labels: Array | None, classes: int) -> Array:
    """Returns a score for each box and class, from any form that `ops.nms` takes."""
    if labels is None:
        return scores if scores.ndim == 3 else scores[..., None]
    one_hot = (labels[..., None] == jnp.arange(classes)).astype(scores.dtype)
    scores = jnp.maximum(scores, 0)  # A class that was not chosen scores -inf.
    return scores @ one_hot if scores.ndim == 3 else scores[..., None] * one_hot
