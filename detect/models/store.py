"""Model directories: a spec and its weights, which open anywhere and run no stored code."""

import json
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from detect import ops
from detect.common import components, mirror, pytrees
from detect.common.files import (
    read_arrays,
    read_versioned,
    refusing_damage,
    write_arrays,
    write_json,
)
from detect.errors import Damaged, UserError
from detect.models.spec import Spec, build, check_spec, variable_shapes
from detect.structures import Tree, Weights, as_size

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
    spec_unchanged: bool = False  # Whether the weights are known to have been saved with this spec.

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
    arrays = SavedModel(spec, params, stats).arrays
    write_arrays(directory / WEIGHTS_FILE, arrays, spec_checksum=_checksum(spec))
    record = {"format_version": FORMAT_VERSION, "partial": partial, "spec": spec}
    write_json(directory / SPEC_FILE, record)


def find(path: Path) -> Path:
    """Returns the model directory that a path is, or that it holds as a run directory."""
    for directory in (path, path / FOLDER_IN_RUN):
        if (directory / SPEC_FILE).is_file():
            return directory
    cause = f"it holds no {SPEC_FILE} or model/{SPEC_FILE}" if path.is_dir() else "no such folder"
    raise Damaged(
        f"There is no model at {path}: {cause}. Give a run directory that has saved a checkpoint, "
        f"or a model directory. {_advice(path / FOLDER_IN_RUN)}".strip()
    )


def load(path: Path, trust: Collection[str] = ()) -> SavedModel:
    """Reads a model directory, or the one in a run directory, and refuses damaged weights.

    A spec that names code outside this package is refused, unless `trust` holds that module or
    that `module:function`.
    """
    directory = find(mirror.local(path, without="checkpoints"))
    try:
        record = read_versioned(directory / SPEC_FILE, FORMAT_VERSION)
        with refusing_damage(directory / SPEC_FILE):
            spec, partial = components.to_json({**record["spec"]}), bool(record["partial"])
        components.require_trusted(spec, trust, f"The model at {directory}")
        arrays, metadata = read_arrays(directory / WEIGHTS_FILE)
        with refusing_damage(directory / WEIGHTS_FILE):
            for name, array in arrays.items():
                if not np.isfinite(array).all():
                    raise ValueError(f"{name} is not finite")
            tree = pytrees.unflatten(arrays)
    except Damaged as error:
        raise Damaged(f"{error} {_advice(directory) or 'Copy the model again.'}") from error
    unchanged = metadata.get("spec_checksum") == _checksum(spec)
    return SavedModel(spec, tree.get("params", {}), tree.get("stats", {}), partial, unchanged)


def load_complete(path: Path, trust: Collection[str] = ()) -> SavedModel:
    """Like `load`, but also refuses a model that cannot run."""
    saved = load(path, trust)
    if saved.partial:
        raise UserError(
            f"{path} holds only the first layers of its network, so it cannot predict. Train from "
            f"it: detect train --init={path} ..."
        )
    check(saved, path)
    return saved


def check(saved: SavedModel, path: Path) -> None:
    """Refuses a spec that is past the limits or, if it may have been edited, not the weights'."""
    with refusing_damage(f"The {SPEC_FILE} of {path}"):
        check_spec(saved.spec)
        if saved.spec_unchanged:
            return
        model, size = build(**saved.spec), as_size(saved.spec["image_size"])
        if saved.partial:
            return

        def run(params: Tree, stats: Tree, images: Tree) -> Tree:
            outputs = jax.tree.map(lambda x: x[0], model.apply(params, stats, images)[0])
            return ops.nms(*model.decode(outputs, size), **saved.spec["nms"])

        # This stops at the first variable that the weights lack, however deep the spec's network.
        try:
            jax.eval_shape(run, *saved.weights, jax.ShapeDtypeStruct((1, *size, 3), np.float32))
        except Exception as error:  # Flax's errors have a base class of their own.
            raise ValueError(f"it does not describe these weights: {error}") from error
        if unused := saved.arrays.keys() - pytrees.flatten(variable_shapes(model)).keys():
            raise ValueError(f"its network has no {min(unused)}")


def _checksum(spec: Spec) -> str:
    return f"{zlib.crc32(json.dumps(components.to_json(spec), sort_keys=True).encode()):08x}"


def _advice(directory: Path) -> str:
    if directory.name != FOLDER_IN_RUN or not (directory.parent / "checkpoints").is_dir():
        return ""
    return f"`detect train --workdir={directory.parent}` restores it from the run's checkpoints."
