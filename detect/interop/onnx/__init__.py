"""Exports ONNX models by translating the model's JAX function."""

from detect.interop.onnx.model import run, serialise

__all__ = ["run", "serialise"]
