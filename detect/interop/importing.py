"""`detect import`: another framework's weights as a model directory."""

from pathlib import Path

from detect.errors import UserError
from detect.interop.foreign import read_foreign
from detect.models import store
from detect.models.store import SavedModel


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
