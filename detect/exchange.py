"""Models from other frameworks and for other runtimes."""

import importlib
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from types import ModuleType

import jax
import numpy as np
from jaxtyping import Array

from detect import ops
from detect.data import decode, drawn
from detect.data.resize import resize as stretch
from detect.errors import UserError, suggest
from detect.files import write_whole
from detect.inference import Pipeline, unstack
from detect.interop.comparison import differences
from detect.interop.darknet import export_darknet, import_darknet
from detect.interop.extras import require
from detect.interop.foreign import read_foreign
from detect.interop.source import Candidates, Source
from detect.models import store
from detect.models.store import Stored
from detect.structures import Size

FORMATS = {"onnx": ("onnx", "onnxruntime"), "stablehlo": ("flatbuffers",), "darknet": ()}
"""Each with the packages of the export extra that it needs."""


class ExportMismatch(RuntimeError):
    """An export does not compute what its model does, which is a fault in this library."""

    def __init__(self, how: str) -> None:
        super().__init__(f"The export differs from the model, so nothing was written: {how}.")


def import_model(
    weights: Path,
    out: Path,
    *,
    cfg: Path | None = None,
    names: Path | None = None,
    resize: str | None = None,
) -> Stored:
    """Writes another framework's weights as the model directory `out`, which must hold no model."""
    if (out / store.SPEC_FILE).exists() or (out / store.WEIGHTS_FILE).exists():
        raise UserError(f"{out} already holds a model. Delete it, or choose another --out.")
    stored = read_foreign(weights, cfg, names, resize)
    store.save(out, *stored)
    return stored


def export_model(
    model: Path,
    format: str,
    out: Path,
    *,
    image_size: int | Sequence[int] | None = None,
    trust: Collection[str] = (),
) -> list[Path]:
    """Writes a model for another runtime once it agrees with the model, and returns the files.

    `out` is a file or a folder. Only a file named *.onnx or *.stablehlo is ever replaced.
    """
    if format not in FORMATS:
        raise UserError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    require("export", *FORMATS[format], purpose=f"Exporting to {format}")
    stored = store.load_whole(model, trust)
    pipeline = Pipeline.of(stored.spec, np.dtype("float32"), image_size)
    with jax.default_matmul_precision("highest"):
        if format == "darknet":
            files = _darknet_files(stored, pipeline, out)
        else:
            path = out / f"model.{format}" if out.is_dir() else out
            runtime = importlib.import_module(f"detect.interop.{format}")
            files = {path: _checked_file(runtime, _source(stored, pipeline))}
    for path, content in files.items():
        if path.exists() and path.suffix != f".{format}" and path.read_bytes() != content:
            raise UserError(f"{path} would be overwritten. Delete it, or choose another --out.")
    for path, content in files.items():
        write_whole(path, content)
    return list(files)


def _source(stored: Stored, pipeline: Pipeline) -> Source:
    """The pipeline with these weights, as exporters take it."""

    def candidates(images: Array) -> Candidates:
        outputs = pipeline.outputs((stored.params, stored.stats), images)
        return jax.vmap(lambda one: pipeline.model.decode(one, pipeline.size))(outputs)

    nms = (ops.nms.__kwdefaults__ or {}) | stored.spec["nms"]
    return Source(candidates, nms, pipeline.size, stored.spec["classes"], stored.spec["resize"])


def _checked_file(runtime: ModuleType, source: Source) -> bytes:
    """What the module `runtime` makes of the source, if it then finds what the source does."""
    images = _trial_inputs(source.size)
    candidates = jax.device_get(jax.jit(source.candidates)(images))
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(candidates)):
        raise UserError("The model's outputs are not finite: its training diverged. Train again.")

    def compared(content: bytes, source: Source) -> int:
        """The number of detections, which all agree."""
        found, expected = runtime.run(content, images), jax.jit(source.suppress)(candidates)
        for picture in unstack([found, jax.device_get(expected), candidates]):
            if how := next(differences(*picture, **source.nms), None):
                raise ExportMismatch(how)
        return int(np.sum(found.labels >= 0))

    content = runtime.serialise(source)
    # Agreeing that there is nothing shows nothing. A twin with no threshold has to find something.
    twin = source._replace(nms=source.nms | {"score_threshold": -1.0})
    if not compared(content, source) and not compared(runtime.serialise(twin), twin):
        raise ExportMismatch("it finds nothing, even with no threshold")
    return content


def _darknet_files(stored: Stored, pipeline: Pipeline, out: Path) -> dict[Path, bytes]:
    """The files' contents by path, if importing them gives the same network."""
    named = out.suffix in (".weights", ".cfg")
    weights = out.with_suffix(".weights") if named else out / "model.weights"
    with tempfile.TemporaryDirectory() as folder:
        written = export_darknet(stored, Path(folder, weights.name), pipeline.size)
        files = {weights.with_name(path.name): path.read_bytes() for path in written}
        imported = import_darknet(written[0])
    ours, theirs = (_raw_outputs(each, pipeline.size) for each in (stored, imported))
    if not np.allclose(ours, theirs, rtol=1e-3, atol=1e-3 * np.abs(ours).max()):
        raise ExportMismatch("the network's outputs are not the same")
    return files


def _raw_outputs(stored: Stored, size: Size) -> np.ndarray:
    pipeline = Pipeline.of(stored.spec, np.dtype("float32"), size)
    return np.asarray(jax.jit(pipeline.outputs)((stored.params, stored.stats), _trial_inputs(size)))


def _trial_inputs(size: Size) -> np.ndarray:
    pictures = drawn.draw_samples("export", 2).pictures or ()
    return np.stack([stretch(decode(picture), size) for picture in pictures])
