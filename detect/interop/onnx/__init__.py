"""ONNX models, translated from the JAX function that they are to compute."""

from detect.interop.onnx.model import run, serialise

__all__ = ["run", "serialise"]
