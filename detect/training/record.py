"""The contents of a run's config.json: what was asked for, what it became, and what it ran on."""

import importlib.metadata
import json
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import detect
from detect.assemble import Config, RunData
from detect.assemble.config import fill_from_base, flatten, set_value
from detect.assemble.keys import check_values
from detect.common import components

FORMAT_VERSION = 2
VERSION_1_BEHAVIOUR = {
    "data.check_images": True,
    "data.deduplicate": False,
    "data.unlabelled": "background",
    "train.init_rate": 1.0,
}
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class RunRecord(NamedTuple):
    """Everything that resuming a run needs, apart from its checkpoints and its data.

    Attributes:
        config: The config with every automatic choice made. Its keys are at the top of the file.
        requested: The config before those choices.
        template: The config before overrides, with its source: see `resume`. Version 1 has none.
        dataset: The data's `fingerprint`.
        environment: The versions of the code.
        code: The checksums of the user's own functions.
        inherited: Overrides that keep the behaviour of the release that began the run.
    """

    config: Config
    requested: Config
    template: dict[str, Any] | None
    dataset: dict[str, Any]
    environment: dict[str, Any]
    code: dict[str, str]
    inherited: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        """Lays the record out as config.json holds it."""
        rest = self._asdict()
        return rest.pop("config") | {"format_version": FORMAT_VERSION} | rest

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "RunRecord":
        """Reads and checks any released config.json, without importing what it names."""
        stored = components.to_json(stored)  # Version 1 may name a function by its inner module.
        if stored.pop("format_version") == 1:
            stored |= {"template": None, "code": {}, "inherited": VERSION_1_BEHAVIOUR}
            for key, value in VERSION_1_BEHAVIOUR.items():
                set_value(stored, key, value)
                set_value(stored["requested"], key, value)
            for split in ("train", "validation", "test"):
                stored["dataset"][split] = stored["dataset"][split].replace("pictures", "images")
        rest = {field: stored.pop(field) for field in cls._fields if field != "config"}
        record = cls(config=stored, **rest)
        for field, value in record._asdict().items():
            if not isinstance(value, dict) and (field, value) != ("template", None):
                raise ValueError(f"its {field} is not a group of keys")
        for config in (record.config, record.requested):
            fill_from_base(config)
            check_values(flatten(config))
        return record


def fingerprint(run_data: RunData) -> dict[str, Any]:
    """Summarises the data so as to tell it from any other, wherever its folder is."""
    splits, taxonomy = run_data.splits, run_data.taxonomy
    summary: dict[str, Any] = {
        "classes": list(splits.train.classes),
        "parents": taxonomy.parents if taxonomy else None,
    }
    for name in ("train", "validation", "test"):
        if part := getattr(splits, name):
            summary[name] = f"{len(part)} images, {len(part.boxes)} boxes, digest {part.digest()}"
        else:
            summary[name] = "none"
    return summary


def environment() -> dict[str, Any]:
    """Returns the versions of this package, Python and the libraries."""
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    own = {"detect": detect.__version__, "commit": _commit(), "python": platform.python_version()}
    return own | versions


def _commit() -> str | None:
    """Returns the commit of a checkout, or the one that pip recorded when it installed from git."""
    checkout = Path(detect.__file__).parents[1]
    if (checkout / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
        return subprocess.run(command, capture_output=True, encoding="utf-8").stdout.strip() or None
    for installed in importlib.metadata.distributions(name="detect-jax"):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
