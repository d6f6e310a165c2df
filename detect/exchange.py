"""Models from other frameworks and for other runtimes."""

from collections.abc import Collection, Sequence
from pathlib import Path

import jax
import numpy as np

from detect.data import decode, drawn
from detect.errors import UserError, suggest
from detect.inference import Pipeline
from detect.interop.darknet import export_darknet, import_darknet
from detect.models import store
from detect.models.store import Stored

FORMATS = ("darknet",)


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
    stored = import_darknet(weights, cfg, names, resize)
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
    """Writes a model for another runtime, compares the result with it, and returns the files."""
    if format not in FORMATS:
        raise UserError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    stored = store.load_whole(model, trust)
    pipeline = Pipeline.of(stored.spec, np.dtype("float32"), image_size)
    weights = (
        out.with_suffix(".weights") if out.suffix in (".weights", ".cfg") else out / "model.weights"
    )
    files = export_darknet(stored, weights, pipeline.size)
    for ours, theirs in zip(
        _raw_outputs(stored, pipeline), _raw_outputs(import_darknet(weights), pipeline), strict=True
    ):
        if not np.allclose(ours, theirs, rtol=1e-3, atol=1e-3 * np.abs(ours).max()):
            raise RuntimeError(f"{weights} does not compute what {model} does. Do not use it.")
    return files


def _raw_outputs(stored: Stored, like: Pipeline) -> list[np.ndarray]:
    picture = decode((drawn.draw_samples("export", 1).pictures or ())[0])
    pipeline = Pipeline.of(stored.spec, like.dtype, like.size)
    with jax.default_matmul_precision("highest"):
        outputs = jax.jit(pipeline.outputs)(
            (stored.params, stored.stats), like.prepare(picture)[0][None]
        )
    return jax.device_get(jax.tree.leaves(outputs))
