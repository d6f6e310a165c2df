"""Writes files atomically, and reads this project's own formats without trusting their state."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from detect.errors import Damaged, UserError

MALFORMED = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError
"""What using malformed content raises."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which becomes `path` if the block succeeds.

    So a kill or a full disk leaves the old file intact.
    """
    temporary = path.with_name(f".{path.stem}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise OSError(
            error.errno, f"{path} cannot be written: {error.strerror or error}"
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_atomic(path: Path, content: bytes) -> None:
    """Puts `content` at `path` in one step, once it has reached the disk."""
    if not isinstance(path, Path):  # An object on a bucket appears whole, or not at all.
        path.write_bytes(content)
        return
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, value: Any) -> None:
    """Writes indented JSON atomically."""
    write_atomic(path, (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode())


def write_arrays(path: Path, arrays: Mapping[str, Any], **metadata: str) -> None:
    """Writes a safetensors file atomically, with a checksum of the arrays in its metadata."""
    # safetensors writes an array's memory as it is laid out, which scrambles a transposed view.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # In one entry, since safetensors writes several in a random order.
    entry = json.dumps(metadata | {"checksum": _checksum(arrays)})
    write_atomic(path, safetensors.numpy.save(arrays, {"detect": entry}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Reads a safetensors file and its metadata, and checks its checksum if it has one."""
    with refusing_damage(path), safetensors.safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = json.loads((file.metadata() or {}).get("detect", "{}"))
        if metadata and metadata["checksum"] != _checksum(arrays):
            raise ValueError("its checksum does not match")
    return arrays, metadata


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads one of this project's JSON files, and refuses a `format_version` above `newest`."""
    with refusing_damage(path):
        stored = json.loads(path.read_bytes())
        version = int(stored["format_version"])
    if version > newest:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {newest}. "
            "Upgrade detect."
        )
    return stored


@contextlib.contextmanager
def refusing_damage(path: object) -> Iterator[None]:
    """Turns the errors that malformed content causes in the block into `Damaged`."""
    try:
        yield
    except UserError:
        raise
    except (*MALFORMED, safetensors.SafetensorError, FileNotFoundError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise Damaged(f"{path} is damaged, or was not written by detect ({cause}).") from error


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
