"""The entry points of `detect import` and `detect export`."""

import importlib
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from types import ModuleType

import jax
import numpy as np

from detect.common import pytrees
from detect.common.gcs import Location
from detect.common.outputs import write_outputs
from detect.data import decode, synthetic
from detect.data.classes import class_list
from detect.data.resize import resize as stretch
from detect.errors import UserError, suggest
from detect.inference.pipeline import Pipeline
from detect.interop import named
from detect.interop.darknet import export_darknet, import_darknet
from detect.interop.extras import require
from detect.interop.foreign import read_foreign
from detect.interop.verify import differences
from detect.models import store
from detect.models.store import SavedModel
from detect.structures import Size, Weights

FORMATS = {"onnx": ("onnx", "onnxruntime"), "stablehlo": ("flatbuffers",), "darknet": ()}
"""The export formats, each with the packages of the export extra that it needs."""


class ExportMismatch(RuntimeError):
    """An export does not compute what its model does, which is a bug in this library."""

    def __init__(self, how: str) -> None:
        super().__init__(f"The export differs from the model, so nothing was written: {how}.")


def import_model(
    weights: Path,
    out: Path,
    *,
    cfg: Path | None = None,
    names: Path | None = None,
    resize: str | None = None,
) -> SavedModel:
    """Writes another framework's weights as the model directory `out`, which must hold no model."""
    taken = (store.SPEC_FILE, store.WEIGHTS_FILE, store.FOLDER_IN_RUN, "config.json")
    if any((out / name).exists() for name in taken):
        raise UserError(f"{out} already holds a model or a run. Choose another --out.")
    saved = read_foreign(weights, cfg, names, resize)
    store.save(out, saved.spec, *saved.weights, saved.partial)
    return saved


def export_model(
    model: Location,
    format: str,
    out: Path,
    *,
    classes: str | Sequence[str] | None = None,
    image_size: int | Sequence[int] | None = None,
    trust: Collection[str] = (),
) -> list[Path]:
    """Exports a model for another runtime, checks that both agree, and returns the files.

    `out` is a file or a folder. Only an earlier export in the same format is ever replaced.
    """
    if format not in FORMATS:
        raise UserError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    require("export", *FORMATS[format], purpose=f"Exporting to {format}")
    classes = class_list(classes)
    saved = named.open_model(model, classes, trust)
    pipeline = Pipeline.of(saved.spec, np.dtype("float32"), image_size).only(classes)
    if format == "darknet" and pipeline.chosen:
        raise UserError("darknet's files hold all of a model's classes. Leave out --classes.")
    with jax.default_matmul_precision("highest"):
        if format == "darknet":
            files = _darknet_files(saved, pipeline, out)
        else:
            path = out / f"model.{format}" if out.is_dir() else out
            runtime = importlib.import_module(f"detect.interop.{format}")
            files = {path: _verified_export(runtime, pipeline, saved.weights)}
    write_outputs(files, f"an export to {format}")
    return list(files)


def _verified_export(runtime: ModuleType, pipeline: Pipeline, weights: Weights) -> bytes:
    """Serialises the model with the module `runtime`, and checks that it detects the same."""
    images = _test_images(pipeline.size)
    decode = jax.jit(lambda images: pipeline.decode(pipeline.outputs(weights, images)))
    candidates = jax.device_get(decode(images))
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(candidates)):
        raise UserError("The model's outputs are not finite: its training diverged. Train again.")

    def compare(content: bytes, pipeline: Pipeline) -> int:
        """Raises unless all detections agree, and returns how many there are."""
        actual = runtime.run(content, images)
        expected = jax.device_get(jax.jit(lambda x: pipeline.suppress(x))(candidates))
        for of_image in pytrees.unstack([actual, expected, candidates]):
            if difference := next(differences(*of_image, **pipeline.nms), None):
                raise ExportMismatch(difference)
        return int(np.sum(actual.labels >= 0))

    content = runtime.serialise(pipeline, weights)
    if not compare(content, pipeline):
        # Agreeing on no detections proves nothing, so compare again without the threshold.
        unfiltered = pipeline.with_threshold(-1.0)
        if not compare(runtime.serialise(unfiltered, weights), unfiltered):
            raise ExportMismatch("it finds nothing, even with no threshold")
    return content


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
    pipeline = Pipeline.of(saved.spec, np.dtype("float32"), size)
    return np.asarray(jax.jit(pipeline.outputs)(saved.weights, _test_images(size)))


def _test_images(size: Size) -> np.ndarray:
    images = synthetic.draw_samples("export", 2).pictures or ()
    return np.stack([stretch(decode(image), size) for image in images])
