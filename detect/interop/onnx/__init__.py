"""Exports ONNX models by translating the model's JAX function."""

from detect.interop.onnx.model import MAX_DETECTIONS, run, serialise
from detect.interop.onnx.precision import rounded

__all__ = ["MAX_DETECTIONS", "rounded", "run", "serialise"]
