"""Run directories: what they record, and whether a command may go on with one."""

import contextlib
import json
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from detect import buckets, provenance
from detect.engine import hosts
from detect.engine.checkpoints import saved_steps
from detect.errors import UserError
from detect.files import read_versioned, write_json
from detect.models import store
from detect.models.spec import Spec
from detect.progress import log
from detect.settings import Config, flatten
from detect.structures import Tree

FORMAT_VERSION = 1
RECORD_KEYS = ("format_version", "requested", "dataset", "environment")
"""What config.json holds beside the resolved config."""
CONTENTS = (
    "config.json",
    "scores.json",
    "metrics.jsonl",
    "checkpoints",
    "model",
    "report.html",
    "report.json",
)
PATHS = (
    "data.sources",
    "data.validation",
    "data.images",
    "data.label_sources",
    "data.tree",
    "data.map",
)
"""The data may lie anywhere, since its content is what is compared."""
FREE_TO_CHANGE = (
    *PATHS,
    *("train.log_every", "train.eval_every", "train.checkpoint_every", "train.checkpoint_minutes"),
    *("train.platform", "train.micro_batches", "eval.batch_size", "data.keep_on_device"),
)
"""Keys that a resumed run may change, as it must when it moves to another machine."""


class RunDirectory:
    """The files of one training run. For a run on a bucket, `path` is its local copy."""

    def __init__(self, location: buckets.Location) -> None:
        url = buckets.url_of(location)
        self._mirror = buckets.Mirror(url, "write") if url else None
        self.path = self._mirror.folder if self._mirror else Path(location)
        self.location = buckets.path(location)
        self.model = self.path / "model"
        self._record, self._scores = self.path / "config.json", self.path / "scores.json"

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Keeps other runs out, once all hosts have shown that they see this directory."""
        with contextlib.ExitStack() as stack:
            hosts.from_leader(lambda: self._lock(stack))
            if jax.process_count() > 1:
                self._prove_shared()
            yield

    def _lock(self, stack: contextlib.ExitStack) -> None:
        """The system releases the lock of a process that is killed, and a bucket's lease lapses."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(self.path / ".lock").acquire(blocking=False))
        except filelock.Timeout as error:
            raise UserError(
                f"Another run is writing to {self.location}. Give this one its own workdir."
            ) from error
        except OSError as error:
            raise UserError(
                f"The workdir {self.path} cannot be written: {error.strerror}."
            ) from error
        if self._mirror:
            stack.enter_context(self._mirror.leased())
            self._mirror.pull()

    def _prove_shared(self) -> None:
        probe = self.location / ".probe"

        def write() -> str:
            probe.write_bytes((token := secrets.token_hex(8)).encode())
            return token

        token = hosts.from_leader(write)
        with hosts.together():
            if not probe.exists() or probe.read_bytes().decode() != token:
                raise UserError(
                    f"This host does not see the {self.location} that host 0 writes to, so a "
                    "restart could lose the run. Use a shared disk or a gs:// workdir."
                )
        hosts.from_leader(probe.unlink)

    def publish(self, spec: Spec, weights: tuple[Tree, Tree] | None) -> None:
        """Follows a checkpoint: makes these weights the run's model, if there are any."""
        if weights:
            store.save(self.model, spec, *weights)
        self._push()

    def _push(self) -> None:
        if self._mirror:
            self._mirror.push()

    @property
    def has_checkpoint(self) -> bool:
        """Whether there is a step to resume from."""
        return bool(saved_steps(self.path / "checkpoints"))

    def config(self) -> Config | None:
        """The resolved config, if this is a run directory."""
        if not self._record.is_file():
            return None
        record = read_versioned(self._record, FORMAT_VERSION)
        return {key: value for key, value in record.items() if key not in RECORD_KEYS}

    def config_to_resume(self, requested: Config, dataset: Config) -> Config | None:
        """The resolved config of the run that is here, or None if there is no work to keep.

        A run with another config or other data is refused, with the difference.
        """
        if not self._record.exists():
            if taken := [name for name in CONTENTS if (self.path / name).exists()]:
                raise UserError(
                    f"{self.location} is not a run directory, and training would overwrite its "
                    f"{taken[0]}. Choose another workdir."
                )
            return None
        record = read_versioned(self._record, FORMAT_VERSION)
        if not self.has_checkpoint and not self.model.exists():
            return None

        before = flatten(record["requested"] | {"dataset": record["dataset"]})
        now = flatten(requested | {"dataset": dataset})
        steps, free = now.pop("train.steps"), {key: now.pop(key) for key in FREE_TO_CHANGE}
        # A key that the stored config lacks is newer than the run, and takes its default.
        changed = [key for key in now if key in before and now[key] != before[key]]
        changes = [f"{key}: {before[key]!s:.200} -> {now[key]!s:.200}" for key in changed]
        if steps is not None and steps < record["train"]["steps"]:
            changes.append(f"train.steps: {record['train']['steps']} -> {steps}, which is fewer")
        if changes:
            raise UserError(
                f"{self.location} holds a run with another config or other data:\n  "
                + "\n  ".join(changes)
                + f"\nUndo that to resume it, or choose a new workdir to start from it: "
                f"--init={self.location}."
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

    def begin(self, requested: Config, config: Config, dataset: Config) -> None:
        """Records what is about to be trained. A finished run that goes on keeps its model."""
        if self._scores.exists():
            if not self.has_checkpoint:
                raise UserError(
                    f"{self.location} has no checkpoints to go on from. Start from its model in a "
                    f"new workdir, with --init={self.location}."
                )
            kept = self.path / f"model-{json.loads(self._scores.read_bytes())['steps']}"
            shutil.copytree(self.model, kept, dirs_exist_ok=True)
            self._scores.replace(kept / self._scores.name)
            log.info("The finished run's model is kept in %s.", kept)
        record = FORMAT_VERSION, requested, dataset, provenance.environment()
        write_json(self._record, config | dict(zip(RECORD_KEYS, record, strict=True)))
        self._push()

    def finish(self, steps: int, scores: dict[str, Any]) -> dict[str, Any]:
        """Records the final scores, which marks the run as ended, and returns them."""
        scores = scores | {"steps": steps}
        write_json(self._scores, scores)
        self._push()
        return scores


def _overlay(under: Any, over: Any) -> Any:
    """`over`, with the keys that only `under` has, except where they name different functions."""
    if not (isinstance(under, dict) and isinstance(over, dict)) or under.get("fn") != over.get(
        "fn"
    ):
        return over
    return under | {key: _overlay(under.get(key), value) for key, value in over.items()}
