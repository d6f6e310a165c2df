"""Atomic writes, so that a kill or a full disk leaves the old file intact, and versioned reads."""

import json
import os
from pathlib import Path
from typing import Any

from detect.errors import UserError


def write_atomic(path: Path, content: bytes) -> None:
    """Writes to a temporary file, and renames that to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Writes indented JSON atomically."""
    write_atomic(path, (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode())


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads one of this project's JSON files, and refuses a `format_version` above `newest`."""
    try:
        stored = json.loads(path.read_bytes())
        version = int(stored["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by detect: {error!r}.") from error
    if version > newest:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {newest}. "
            "Upgrade detect."
        )
    return stored
