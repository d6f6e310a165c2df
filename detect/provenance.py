"""What a run was made from: its data, this code and the libraries."""

import importlib.metadata
import json
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

import detect
from detect.assemble import Data

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def fingerprint(found: Data) -> dict[str, Any]:
    """What tells one data set from another, wherever it lies."""
    splits, tree = found.splits, found.taxonomy.parents if found.taxonomy else None
    named = {"train": splits.train, "validation": splits.validation, "test": splits.test}
    return {"classes": list(splits.train.classes), "parents": tree} | {
        name: f"{len(part)} pictures, {len(part.boxes)} boxes, digest {part.digest()}"
        if part
        else "none"
        for name, part in named.items()
    }


def environment() -> dict[str, Any]:
    """The versions of this package, Python and the libraries."""
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    own = {"detect": detect.__version__, "commit": _commit(), "python": platform.python_version()}
    return own | versions


def _commit() -> str | None:
    """The commit of a checkout, or the one that pip recorded when it installed from git."""
    checkout = Path(detect.__file__).parents[1]
    if (checkout / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
        return subprocess.run(command, capture_output=True, encoding="utf-8").stdout.strip() or None
    for installed in importlib.metadata.distributions(name="detect-jax"):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
