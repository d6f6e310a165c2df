"""Writing and running an ONNX model."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from jaxtyping import Array
from onnx import helper

from detect import __version__
from detect.inference.pipeline import Pipeline
from detect.interop.onnx.graph import OPSET, Graph, Tensor
from detect.interop.onnx.suppression import batched_nms
from detect.interop.onnx.translation import translate
from detect.structures import Detections, Weights


def serialise(pipeline: Pipeline, weights: Weights) -> bytes:
    """Returns the ONNX file's content. Each entry of its metadata is JSON."""

    def detect(images: Array) -> Detections:
        candidates = pipeline.decode(pipeline.outputs(weights, images))
        return batched_nms(*candidates, classes=len(pipeline.classes), **pipeline.nms)

    graph = Graph("images", (*pipeline.size, 3), np.uint8)
    model = to_model(graph, translate(graph, detect)._asdict())
    helper.set_model_props(model, {key: json.dumps(x) for key, x in pipeline.metadata().items()})
    return model.SerializeToString()


def to_model(graph: Graph, outputs: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Builds the ONNX model of these outputs."""
    return helper.make_model_gen_version(
        graph.finish("detect", outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="detect",
        producer_version=__version__,
    )


def session(content: bytes) -> Any:
    """Opens an ONNX file's content with onnxruntime on the CPU."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def run(content: bytes, images: np.ndarray) -> Detections:
    """Runs an ONNX file's content on a batch with onnxruntime."""
    return Detections(*session(content).run(Detections._fields, {"images": images}))
