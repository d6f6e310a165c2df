"""PyTorch's checkpoints as plain arrays, read without running any code from them."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from detect.common.extras import require
from detect.errors import UserError
from detect.interop import legacy_torch

SUFFIXES = (".safetensors", ".pth", ".pt", ".pth.tar", ".ckpt")
WRAPPERS = ("model", "state_dict", "model_state_dict")
"""Where training scripts keep the weights, next to the optimiser's state."""
SAFE_TORCH = "2.10"
"""In earlier releases a crafted file can defeat `weights_only` (GHSA-63cw-57p8-fm3p)."""


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Reads a file's tensors as float32, by their names without DataParallel's prefix."""
    if path.suffix.lower() == ".safetensors":
        state = _safetensors(path)
    else:
        state = _legacy(path) if legacy_torch.is_legacy(path) else _pickled(path)
    return {name.removeprefix("module."): np.asarray(x, np.float32) for name, x in state.items()}


def _safetensors(path: Path) -> Mapping[str, Any]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is not a complete safetensors file ({error}). Download it again."
        ) from error


def _pickled(path: Path) -> Mapping[str, Any]:
    require("torch", "torch", purpose=f"Reading {path}, which is not a .safetensors file,")
    import torch

    if torch.__version__ < SAFE_TORCH:  # It compares as a version.
        raise UserError(
            f"torch {torch.__version__} cannot open {path} safely. Upgrade it: "
            f'pip install "torch>={SAFE_TORCH}".'
        )
    try:
        # torchvision's training script stores its arguments too.
        with torch.serialization.safe_globals([argparse.Namespace]):
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise _unreadable(path) from error
    return {name: x.detach().float() for name, x in _tensors(state, torch.Tensor).items()}


def _legacy(path: Path) -> Mapping[str, Any]:
    try:
        state, storages = legacy_torch.load(path)
        return {name: x.array(storages) for name, x in _tensors(state, legacy_torch.Tensor).items()}
    except Exception as error:  # A damaged pickle can raise almost any error.
        raise _unreadable(path) from error


def _tensors(state: Any, kind: type) -> dict[str, Any]:
    if not isinstance(state, Mapping):
        return {}
    state = next((state[key] for key in WRAPPERS if isinstance(state.get(key), Mapping)), state)
    return {str(name): x for name, x in state.items() if isinstance(x, kind)}


def _unreadable(path: Path) -> UserError:
    return UserError(
        f"{path} is damaged, or holds objects that would run code when opened. Download it "
        "again, or save the weights alone: torch.save(model.state_dict(), FILE)."
    )
