"""Runs an exported ONNX file on the CPU, in onnxruntime or OpenVINO, without JAX."""

import base64
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detect.common.extras import require
from detect.common.files import refusing_damage
from detect.errors import Damaged, UserError, suggest
from detect.inference import host_nms
from detect.inference.runtime import Runtime, chosen_labels
from detect.structures import Detections

METADATA_KEYS = ("classes", "image_size", "resize", "nms", "threshold", "trained_on")


class Engine(NamedTuple):
    """An ONNX file, as a library has opened it."""

    run: Callable[[np.ndarray], Sequence[np.ndarray]]  # On a batch of one image.
    input_shape: list[int]  # Of that image.
    metadata: dict[str, str]


def session(content: bytes, **settings: Any) -> Any:
    """Opens an ONNX file's content with onnxruntime. `settings` are its `SessionOptions`."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    # Idle threads would otherwise keep the cores from those that decode images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def import_onnxruntime() -> Any:
    """Imports onnxruntime with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # It may have been imported already.
    return onnxruntime


def import_openvino() -> Any:
    """Imports OpenVINO without its model converter, which sends telemetry as it is imported."""
    converter = "openvino.tools.ovc"
    if "openvino" not in sys.modules:
        sys.modules[converter] = None  # type: ignore[assignment]
        try:
            importlib.import_module("openvino")
        finally:
            del sys.modules[converter]
    return sys.modules["openvino"]


def _in_onnxruntime(content: bytes, precision: str) -> Engine:
    if precision == "bfloat16":
        raise UserError("onnxruntime has no bfloat16 on a CPU. Choose the runtime openvino.")
    opened = session(content)
    return Engine(
        lambda image: opened.run(None, {"images": image}),
        opened.get_inputs()[0].shape[1:],
        opened.get_modelmeta().custom_metadata_map,
    )


def _in_openvino(content: bytes, precision: str) -> Engine:
    core = import_openvino().Core()
    model = core.read_model(content, b"")
    keys = (key for key in METADATA_KEYS if model.has_rt_info(["framework", key]))
    metadata = {key: model.get_rt_info(["framework", key]).astype(str) for key in keys}
    shape = [side.get_length() for side in list(model.input().partial_shape)[1:]]
    model.reshape([1, *shape])
    # By itself it would choose 16 bits where it can, for the boxes' coordinates too.
    hint = {"INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32"}
    compiled = core.compile_model(model, "CPU", hint)
    return Engine(lambda x: compiled.create_infer_request().infer(x).to_tuple(), shape, metadata)


ENGINES = {"onnxruntime": ("export", _in_onnxruntime), "openvino": ("openvino", _in_openvino)}
"""By each library's name, the extra that installs it and what opens a file in it."""


def is_onnx(model: str | os.PathLike[str]) -> bool:
    """Whether a model is given as an exported file."""
    return Path(model).suffix.lower() == ".onnx" and not Path(model).is_dir()


def choose_engine(name: str | None) -> str:
    """Checks that a library is known and installed. The default is the first that is."""
    if name == "jax":
        raise UserError(f"JAX does not run ONNX files. Choose {' or '.join(ENGINES)}.")
    name = name or next(filter(importlib.util.find_spec, ENGINES), "onnxruntime")
    if name not in ENGINES:
        raise UserError(f"There is no runtime {name!r}. {suggest(name, ['jax', *ENGINES])}")
    require(ENGINES[name][0], name, purpose="Running a model as ONNX")
    return name


def engine_unless_jax(runtime: str | None) -> str | None:
    """Chooses for a model that is not an exported file. None stands for JAX, its default."""
    return None if runtime in (None, "jax") else choose_engine(runtime)


class OnnxRuntime(Runtime):
    """An export of `detect`, with NMS or without.

    Attributes:
        trained_on: The checksums of the images that the model has learnt, if they are known.
    """

    def __init__(
        self,
        content: bytes,
        engine: str = "onnxruntime",
        *,
        source: str = "The export",
        classes: Sequence[str] | None = None,
        precision: str = "auto",
    ) -> None:
        if precision not in (precisions := ("auto", "float32", "bfloat16")):
            raise UserError(
                f"There is no precision {precision!r}. {suggest(precision, precisions)}"
            )
        try:
            self._engine = ENGINES[engine][1](content, precision)
        except UserError, ImportError:
            raise
        except Exception as error:  # Neither library has one base class for its errors.
            cause = str(error).strip().splitlines()[-1]
            raise Damaged(f"{source} cannot be opened by {engine}: {cause:.200}") from error
        with refusing_damage(source):
            stored = self._engine.metadata
            metadata = {key: json.loads(stored[key]) for key in METADATA_KEYS if key in stored}
            super().__init__(engine, metadata)
            self.trained_on = np.frombuffer(base64.b64decode(metadata.get("trained_on", "")), "<u8")
            self._has_nms = self._engine.input_shape == [*self.size, 3]
            if not self._has_nms and self._engine.input_shape != [3, *self.size]:
                raise ValueError("its image_size is not that of its input")
        chosen = list(chosen_labels(classes, self.classes) if classes else range(len(self.classes)))
        # The last entry is for padding, whose label is -1.
        self._labels = np.full(len(self.classes) + 1, -1, np.int32)
        self._labels[chosen] = np.arange(len(chosen))
        self.classes = tuple(self.classes[label] for label in chosen)

    def __call__(self, images: np.ndarray, threshold: float) -> Detections:
        boxes, scores, labels = self.unfiltered(images, threshold)
        return Detections(boxes, scores, np.where(scores > threshold, self._labels[labels], -1))  # type: ignore[arg-type]

    def unfiltered(self, images: np.ndarray, threshold: float) -> Detections:
        """Returns the file's own outputs. Only a file without NMS needs the threshold."""
        each = (self._detect(image, threshold) for image in images)
        return Detections(*map(np.stack, zip(*each, strict=True)))  # type: ignore[arg-type]

    def as_input(self, image: np.ndarray) -> np.ndarray:
        """Returns a resized image as the graph takes it."""
        if self._has_nms:
            return image[None]
        return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)

    def _detect(self, image: np.ndarray, threshold: float) -> Sequence[Any]:
        outputs = [x[0] for x in self._engine.run(self.as_input(image))]
        if self._has_nms:
            return outputs
        scores = np.where(self._labels[:-1] >= 0, outputs[1], -np.inf)
        return host_nms.suppress(outputs[0], scores, threshold, self.nms)
