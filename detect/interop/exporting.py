"""Writes a model for another runtime, and checks it against the original."""

import base64
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from detect.common import pytrees
from detect.common.extras import require
from detect.common.outputs import Manifest, write_outputs
from detect.data import Samples, decode, synthetic
from detect.data.duplicates import Fingerprints
from detect.data.resize import resize as stretch
from detect.errors import UserError, suggest
from detect.inference.onnx_runtime import OnnxRuntime
from detect.inference.pipeline import Pipeline
from detect.interop import stablehlo
from detect.interop.darknet import export_darknet, import_darknet
from detect.interop.verify import differences
from detect.models.store import SavedModel
from detect.structures import Detections, Size, Weights

FORMATS = {"onnx": ("onnx", "onnxruntime"), "stablehlo": ("flatbuffers",), "darknet": ()}
"""The export formats, each with the packages of the export extra that it needs."""
PRECISIONS = ("float32", "float16", "int8")


class ExportMismatch(RuntimeError):
    """An export does not compute what its model does, which is a bug in this library."""

    def __init__(self, how: str) -> None:
        super().__init__(f"The export differs from the model, so nothing was written: {how}.")


class Options(NamedTuple):
    """What kind of file to write."""

    format: str
    precision: str = "float32"
    nms: bool = True

    def check(self, has_data: bool = False) -> None:
        """Refuses options that are unknown, do not go together, or lack their packages."""
        for name, choices in (("format", FORMATS), ("precision", PRECISIONS)):
            if (value := getattr(self, name)) not in choices:
                raise UserError(f"There is no {name} {value!r}. {suggest(value, choices)}")
        if self.format != "onnx" and self != Options(self.format):
            raise UserError("--precision and --no-nms need --format=onnx.")
        if has_data and self.precision == "float32":
            raise UserError("--data is for scoring a lower --precision. Leave it out, or give one.")
        require("export", *FORMATS[self.format], purpose=f"Exporting to {self.format}")


def export(
    saved: SavedModel,
    pipeline: Pipeline,
    out: Path,
    options: Options,
    splits: tuple[Samples, Samples] | None = None,
    trained_on: Fingerprints | None = None,
) -> dict[str, Any]:
    """Does the work of `detect.export`. `splits` are for calibrating and for scoring."""
    format, outcome = options.format, dict[str, Any]()
    path, kind = out / f"model.{format}" if out.is_dir() else out, f"an export to {format}"
    if format == "darknet":
        if pipeline.chosen:
            raise UserError("darknet's files hold all of a model's classes. Leave out --classes.")
        files = _darknet_files(saved, pipeline, out)
    elif format == "stablehlo":
        files = {path: _verified(stablehlo.serialise, stablehlo.run, pipeline, saved.weights)}
    else:
        from detect.interop import onnx

        if pipeline.model.postprocess and not options.nms:
            raise UserError("This model has its own postprocess, and no NMS. Leave out --no-nms.")
        if splits:  # Scoring takes minutes.
            Manifest(path.parent, kind).require_free(path.name)
        if options.nms and (pipeline.nms["max_detections"] or np.inf) > onnx.MAX_DETECTIONS:
            pipeline = pipeline.with_nms(max_detections=onnx.MAX_DETECTIONS)
        digests = trained_on.digests.astype("<u8").tobytes() if trained_on else b""
        extras = {"trained_on": base64.b64encode(digests).decode()}
        serialise = functools.partial(onnx.serialise, nms=options.nms, extras=extras)
        files = {path: _verified(serialise, onnx.run, pipeline, saved.weights)}
        if options.precision != "float32":
            files[path], outcome = onnx.rounded(files[path], options.precision, splits)
    write_outputs(files, kind)
    return {"files": [str(file) for file in files]} | outcome


def in_engine(
    pipeline: Pipeline, weights: Weights, engine: str, precision: str = "auto"
) -> OnnxRuntime:
    """Exports a model in memory, and opens that in onnxruntime or OpenVINO."""
    Options("onnx").check()
    from detect.interop import onnx

    content = onnx.serialise(pipeline._replace(precision="float32"), weights)
    return OnnxRuntime(content, engine, precision=precision)


def _verified(
    serialise: Callable[[Pipeline, Weights], bytes],
    run: Callable[[bytes, np.ndarray], Detections],
    pipeline: Pipeline,
    weights: Weights,
) -> bytes:
    """Serialises the model, and checks that the result detects the same."""
    images = _test_images(pipeline.size)
    decode = jax.jit(lambda *arguments: pipeline.decode(pipeline.outputs(*arguments)))
    candidates = jax.device_get(decode(weights, images))
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(candidates)):
        raise UserError("The model's outputs are not finite: its training diverged. Train again.")

    def compare(content: bytes, pipeline: Pipeline) -> int:
        """Raises unless all detections agree, and returns how many there are."""
        actual = run(content, images)
        allowed, nms = candidates, pipeline.nms
        if pipeline.model.postprocess:  # Its results are any that it gives with more room.
            roomy = pipeline.with_nms(max_detections=2 * actual.labels.shape[1])
            allowed = _suppressed(roomy, candidates)
            nms = nms | {"iou_threshold": 1.0, "max_candidates": None}
        for of_image in pytrees.unstack([actual, _suppressed(pipeline, candidates), allowed]):
            if difference := next(differences(*of_image, **nms), None):
                raise ExportMismatch(difference)
        return int(np.sum(actual.labels >= 0))

    content = serialise(pipeline, weights)
    if not compare(content, pipeline):
        # Agreeing on no detections proves nothing, so compare again without the threshold.
        unfiltered = pipeline.with_nms(score_threshold=-1.0)
        if not compare(serialise(unfiltered, weights), unfiltered):
            raise ExportMismatch("it finds nothing, even with no threshold")
    return content


def _suppressed(pipeline: Pipeline, candidates: Any) -> Detections:
    return jax.device_get(jax.jit(lambda x: pipeline.suppress(x))(candidates))


def _darknet_files(saved: SavedModel, pipeline: Pipeline, out: Path) -> dict[Path, bytes]:
    """Returns the files' contents by path, after checking that they import as the same network."""
    is_file = out.suffix in (".weights", ".cfg")
    weights = out.with_suffix(".weights") if is_file else out / "model.weights"
    with tempfile.TemporaryDirectory() as folder:
        written = export_darknet(saved, Path(folder, weights.name), pipeline.size)
        files = {weights.with_name(path.name): path.read_bytes() for path in written}
        imported = import_darknet(written[0])
    before, after = _raw_outputs(saved, pipeline.size), _raw_outputs(imported, pipeline.size)
    if not np.allclose(before, after, rtol=1e-3, atol=1e-3 * np.abs(before).max()):
        raise ExportMismatch("the network's outputs are not the same")
    return files


def _raw_outputs(saved: SavedModel, size: Size) -> np.ndarray:
    pipeline = Pipeline.of(saved.spec, "float32", size)
    return np.asarray(jax.jit(pipeline.outputs)(saved.weights, _test_images(size)))


def _test_images(size: Size) -> np.ndarray:
    images = synthetic.draw_samples("export", 2).pictures or ()
    return np.stack([stretch(decode(image), size) for image in images])
