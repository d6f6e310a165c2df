"""Reads another framework's weights, choosing the importer by the file's name."""

from pathlib import Path

from detect.errors import UserError
from detect.interop import state_dicts
from detect.interop.darknet import import_darknet
from detect.interop.pytorch import import_pytorch
from detect.models.store import SavedModel


def read_foreign(
    weights: Path, cfg: Path | None = None, names: Path | None = None, resize: str | None = None
) -> SavedModel:
    """Reads a file with a PyTorch suffix as PyTorch's, and any other as darknet's."""
    if not weights.name.lower().endswith(state_dicts.SUFFIXES):  # darknet has no fixed suffix.
        return import_darknet(weights, cfg, names, resize)
    if cfg or resize:
        raise UserError(
            f"--cfg and --resize are for darknet's weights. Leave them out for {weights}."
        )
    return import_pytorch(weights, names)
