"""Model directories: a spec and its weights, which open anywhere and run no stored code."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from detect import buckets, components, variables
from detect.errors import UserError
from detect.files import read_versioned, write_json, write_whole
from detect.models.spec import Spec
from detect.structures import Tree

FORMAT_VERSION = 1
SPEC_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PURE_MODULES = ("detect.models", "detect.nets", "detect.ops")
"""What a stored spec may name unasked: nothing that these export reads or writes a file."""


class Stored(NamedTuple):
    """The contents of a model directory."""

    spec: Spec
    params: Tree
    stats: Tree
    partial: bool = False  # Whether later layers are missing, as in a file of a backbone alone.


def save(directory: Path, spec: Spec, params: Tree, stats: Tree, partial: bool = False) -> None:
    """Writes a model directory. Saving over one with the same spec is atomic."""
    leaves = variables.flatten({"params": params, "stats": stats})
    # safetensors writes an array's memory as it lies, which scrambles a transposed view.
    arrays = {path: np.asarray(leaf, order="C") for path, leaf in leaves.items()}
    write_whole(directory / WEIGHTS_FILE, safetensors.numpy.save(arrays))
    record = {"format_version": FORMAT_VERSION, "partial": partial, "spec": spec}
    write_json(directory / SPEC_FILE, record)


def load(path: Path, trust: Collection[str] = ()) -> Stored:
    """Reads a model directory, or the one in a run directory.

    A spec that names code outside this package is refused, unless `trust` holds that module or
    that `module:function`.
    """
    path = buckets.local(path, without="checkpoints")
    directory = next((d for d in (path, path / "model") if (d / SPEC_FILE).is_file()), None)
    if directory is None:
        raise UserError(
            f"There is no model at {path}: "
            + (
                f"it holds no {SPEC_FILE} or model/{SPEC_FILE}. "
                if path.is_dir()
                else "no such folder. "
            )
            + "Give a run directory that has saved a checkpoint, or a model directory."
        )
    record = read_versioned(directory / SPEC_FILE, FORMAT_VERSION)
    spec, trust = record["spec"], [trust] if isinstance(trust, str) else trust
    for name in components.named_in(spec):
        module, _, function = name.partition(":")
        built_in = module in PURE_MODULES and not function.startswith("_")
        if not built_in and name not in trust and module not in trust:
            raise UserError(
                f"The model at {directory} needs {name}, which is not part of detect and would be "
                f"imported and run. If you trust that code, pass --trust={module}, or "
                f"trust=[{module!r}] in Python."
            )
    try:
        tree = variables.unflatten(safetensors.numpy.load_file(directory / WEIGHTS_FILE))
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise UserError(
            f"{directory / WEIGHTS_FILE} is missing or damaged ({error}). Copy the model again."
        ) from error
    return Stored(spec, tree.get("params", {}), tree.get("stats", {}), record["partial"])


def load_whole(path: Path, trust: Collection[str] = ()) -> Stored:
    """`load`, for a model that must be able to run."""
    stored = load(path, trust)
    if stored.partial:
        raise UserError(
            f"{path} holds only the first layers of its network, so it cannot predict. Train from "
            f"it: detect train --init={path} ..."
        )
    return stored
