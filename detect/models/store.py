"""Model directories: a spec and its weights, which open anywhere and run no stored code."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from detect.common import components, gcs, pytrees
from detect.common.files import read_versioned, write_atomic, write_json
from detect.errors import UserError
from detect.models.spec import Spec
from detect.structures import Tree, Weights

FORMAT_VERSION = 1
SPEC_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
FOLDER_IN_RUN = "model"


class SavedModel(NamedTuple):
    """The contents of a model directory."""

    spec: Spec
    params: Tree
    stats: Tree
    partial: bool = False  # Whether later layers are missing, as in a file of a backbone alone.

    @property
    def weights(self) -> Weights:
        """The parameters and the batch statistics."""
        return self.params, self.stats

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Both by path, such as `params/backbone/conv1/kernel`."""
        return pytrees.flatten({"params": self.params, "stats": self.stats})


def save(directory: Path, spec: Spec, params: Tree, stats: Tree, partial: bool = False) -> None:
    """Writes a model directory. Saving over one with the same spec is atomic."""
    leaves = SavedModel(spec, params, stats).arrays
    # safetensors writes an array's memory as it is laid out, which scrambles a transposed view.
    arrays = {path: np.asarray(leaf, order="C") for path, leaf in leaves.items()}
    write_atomic(directory / WEIGHTS_FILE, safetensors.numpy.save(arrays))
    record = {"format_version": FORMAT_VERSION, "partial": partial, "spec": spec}
    write_json(directory / SPEC_FILE, record)


def load(path: Path, trust: Collection[str] = ()) -> SavedModel:
    """Reads a model directory, or the one in a run directory.

    A spec that names code outside this package is refused, unless `trust` holds that module or
    that `module:function`.
    """
    path = gcs.local(path, without="checkpoints")
    directory = next((d for d in (path, path / FOLDER_IN_RUN) if (d / SPEC_FILE).is_file()), None)
    if directory is None:
        cause = (
            f"it holds no {SPEC_FILE} or model/{SPEC_FILE}" if path.is_dir() else "no such folder"
        )
        raise UserError(
            f"There is no model at {path}: {cause}. Give a run directory that has saved a "
            "checkpoint, or a model directory."
        )
    record = read_versioned(directory / SPEC_FILE, FORMAT_VERSION)
    spec = components.to_json(record["spec"])
    components.require_trusted(spec, trust, f"The model at {directory}")
    try:
        tree = pytrees.unflatten(safetensors.numpy.load_file(directory / WEIGHTS_FILE))
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise UserError(
            f"{directory / WEIGHTS_FILE} is missing or damaged ({error}). Copy the model again."
        ) from error
    return SavedModel(spec, tree.get("params", {}), tree.get("stats", {}), record["partial"])


def load_complete(path: Path, trust: Collection[str] = ()) -> SavedModel:
    """Like `load`, but refuses a model that lacks its later layers."""
    saved = load(path, trust)
    if saved.partial:
        raise UserError(
            f"{path} holds only the first layers of its network, so it cannot predict. Train from "
            f"it: detect train --init={path} ..."
        )
    return saved
