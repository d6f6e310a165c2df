"""Run directories: what they record, and whether a command may go on with one."""

import contextlib
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

import detect
from detect.assemble import Data
from detect.errors import UserError
from detect.files import read_versioned, write_json
from detect.progress import log
from detect.settings import Config, flatten

FORMAT_VERSION = 1
RECORD_KEYS = ("format_version", "requested", "dataset", "environment")
"""What config.json holds beside the resolved config."""
CONTENTS = ("config.json", "scores.json", "metrics.jsonl", "checkpoints", "model")
FREE_TO_CHANGE = (
    *("train.log_every", "train.eval_every", "train.checkpoint_every", "train.platform"),
    *("eval.batch_size", "data.keep_on_device", "data.sources", "data.validation", "data.images"),
    *("data.label_sources", "data.tree", "data.map"),
)
"""Keys that do not change what is learnt. The data may move, since its content is compared."""
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class RunDirectory:
    """The files of one training run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.model = self.path / "model"
        self._record, self._scores = self.path / "config.json", self.path / "scores.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system releases the lock of a process that is killed."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(
                f"Another run is writing to {self.path}. Give this one its own workdir."
            ) from error
        except OSError as error:
            raise UserError(
                f"The workdir {self.path} cannot be written: {error.strerror}."
            ) from error
        with held:
            yield

    @property
    def has_checkpoint(self) -> bool:
        """Whether there is a step to resume from."""
        folder = self.path / "checkpoints"
        return folder.is_dir() and any(entry.name.isdigit() for entry in folder.iterdir())

    def config(self) -> Config | None:
        """The resolved config, if this is a run directory."""
        if not self._record.is_file():
            return None
        record = read_versioned(self._record, FORMAT_VERSION)
        return {key: value for key, value in record.items() if key not in RECORD_KEYS}

    def config_to_resume(self, requested: Config, found: Data) -> Config | None:
        """The resolved config of the run that is here, or None if there is no work to keep.

        A run with another config or other data is refused, with the difference.
        """
        if not self._record.exists():
            if taken := [name for name in CONTENTS if (self.path / name).exists()]:
                raise UserError(
                    f"{self.path} is not a run directory, and training would overwrite its "
                    f"{taken[0]}. Choose another workdir."
                )
            return None
        record = read_versioned(self._record, FORMAT_VERSION)
        if not self.has_checkpoint and not self.model.exists():
            return None

        before = flatten(record["requested"] | {"dataset": record["dataset"]})
        now = flatten(requested | {"dataset": _fingerprint(found)})
        steps, free = now.pop("train.steps"), {key: now.pop(key) for key in FREE_TO_CHANGE}
        # A key that the stored config lacks is newer than the run, and takes its default.
        changed = [key for key in now if key in before and now[key] != before[key]]
        changes = [f"{key}: {before[key]!s:.200} -> {now[key]!s:.200}" for key in changed]
        if steps is not None and steps < record["train"]["steps"]:
            changes.append(f"train.steps: {record['train']['steps']} -> {steps}, which is fewer")
        if changes:
            raise UserError(
                f"{self.path} holds a run with another config or other data:\n  "
                + "\n  ".join(changes)
                + f"\nUndo that to resume it, or choose a new workdir (--init={self.path} starts "
                "from its model)."
            )

        config = _overlay(requested, self.config() or {})
        for key, value in (free | {"train.steps": steps}).items():
            section, name = key.split(".")
            if value is not None or key in ("train.platform", "data.images"):
                config[section][name] = value
        return config

    def final_scores(self, steps: int) -> dict[str, Any] | None:
        """The scores of the run, if it has already ended at this step."""
        stored = json.loads(self._scores.read_bytes()) if self._scores.exists() else {}
        return stored if stored.get("steps") == steps else None

    def begin(self, requested: Config, config: Config, found: Data) -> None:
        """Records what is about to be trained. A finished run that goes on keeps its model."""
        if self._scores.exists():
            if not self.has_checkpoint:
                raise UserError(
                    f"{self.path} has no checkpoints to go on from. Start from its model in a new "
                    f"workdir, with --init={self.path}."
                )
            kept = self.path / f"model-{json.loads(self._scores.read_bytes())['steps']}"
            shutil.copytree(self.model, kept, dirs_exist_ok=True)
            self._scores.replace(kept / self._scores.name)
            log.info("The finished run's model is kept in %s.", kept)
        record = FORMAT_VERSION, requested, _fingerprint(found), _environment()
        write_json(self._record, config | dict(zip(RECORD_KEYS, record, strict=True)))

    def finish(self, steps: int, scores: dict[str, Any]) -> dict[str, Any]:
        """Records the final scores, which marks the run as ended, and returns them."""
        scores = scores | {"steps": steps}
        write_json(self._scores, scores)
        return scores


def _overlay(under: Config, over: Config) -> Config:
    both = {
        key
        for key in under.keys() & over.keys()
        if isinstance(under[key], dict) and isinstance(over[key], dict)
    }
    return under | over | {key: _overlay(under[key], over[key]) for key in both}


def _fingerprint(found: Data) -> dict[str, Any]:
    splits, tree = found.splits, found.taxonomy.parents if found.taxonomy else None
    named = {"train": splits.train, "validation": splits.validation, "test": splits.test}
    return {"classes": list(splits.train.classes), "parents": tree} | {
        name: f"{len(part)} pictures, {len(part.boxes)} boxes, digest {part.digest()}"
        if part
        else "none"
        for name, part in named.items()
    }


def _environment() -> dict[str, Any]:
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
