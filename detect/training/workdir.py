"""A run's directory. Nothing else above the engine reads or writes a run's files."""

import contextlib
import json
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from detect.common import gcs
from detect.common.files import read_versioned, write_atomic, write_json
from detect.common.progress import log
from detect.engine import hosts
from detect.engine.checkpoints import saved_steps
from detect.engine.recorder import CHECKPOINTS_FOLDER, METRICS_FILE, read_metrics
from detect.errors import UserError
from detect.models import store
from detect.models.spec import Spec
from detect.structures import Weights
from detect.training.record import FORMAT_VERSION, RunRecord

RECORD_FILE = "config.json"
SCORES_FILE = "scores.json"
PAGE_FILE = "report.html"
ANALYSIS_FILE = "report.json"
ANALYSIS_VERSION = 1
DIVERGED_FILE = "diverged.json"
CONTENTS = (
    *(RECORD_FILE, SCORES_FILE, METRICS_FILE, CHECKPOINTS_FOLDER),
    *(store.FOLDER_IN_RUN, PAGE_FILE, ANALYSIS_FILE),
)


class RunDirectory:
    """The files of one training run.

    Attributes:
        location: Where the run is kept, which may be on a bucket.
        path: The same or, for a run on a bucket, its local copy, which `opened` brings up to date.
        model: The model directory in `path`.
    """

    def __init__(self, location: gcs.Location) -> None:
        url = gcs.url_of(location)
        self._mirror = gcs.Mirror(url, "write") if url else None
        self.location = gcs.path(location)
        self.path = self._mirror.folder if self._mirror else Path(location)
        self.model = self.path / store.FOLDER_IN_RUN

    @classmethod
    def for_reading(cls, location: gcs.Location) -> "RunDirectory":
        """Opens a run without locking it. One on a bucket is copied, less its checkpoints."""
        return cls(gcs.local(location, without=CHECKPOINTS_FOLDER))

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Locks the directory for writing, and checks that all hosts see it."""
        with contextlib.ExitStack() as stack:
            hosts.from_leader(lambda: self._lock(stack))
            if jax.process_count() > 1:
                self._require_shared()
            yield

    @property
    def has_checkpoint(self) -> bool:
        """Whether there is a step to resume from."""
        return bool(saved_steps(self.location / CHECKPOINTS_FOLDER))

    @property
    def has_progress(self) -> bool:
        """Whether starting again would lose any training."""
        return (self.location / store.FOLDER_IN_RUN).exists() or self.has_checkpoint

    def read_record(self) -> RunRecord | None:
        """Reads config.json, if this is a run directory."""
        path = self.location / RECORD_FILE
        return RunRecord.from_json(read_versioned(path, FORMAT_VERSION)) if path.exists() else None

    def read_metrics(self) -> list[dict[str, Any]]:
        """Reads the entry of each logged step."""
        return read_metrics(self.path)

    def read_analysis(self) -> dict[str, Any]:
        """Reads what the report took from the data when the run last ended, if it has."""
        path = self.path / ANALYSIS_FILE
        return read_versioned(path, ANALYSIS_VERSION) if path.exists() else {}

    def read_divergence(self) -> dict[str, Any]:
        """Reads the note that a sweep leaves on a run that diverged, if there is one."""
        return _read_if_present(self.location / DIVERGED_FILE)

    def final_scores(self, steps: int) -> dict[str, Any] | None:
        """Returns the run's scores, if it has already ended at this step."""
        scores = _read_if_present(self.path / SCORES_FILE)
        return scores if scores.get("steps") == steps else None

    def require_unused(self) -> None:
        """Refuses a folder that is no run, if it has anything that a run would overwrite."""
        if taken := [name for name in CONTENTS if (self.path / name).exists()]:
            raise UserError(
                f"{self.location} is not a run directory, and training would overwrite its "
                f"{taken[0]}. Choose another workdir."
            )

    def begin(self, record: RunRecord) -> None:
        """Records what is about to be trained. A finished run that is extended keeps its model."""
        if scores := _read_if_present(self.path / SCORES_FILE):
            if not self.has_checkpoint:
                raise UserError(
                    f"{self.location} has no checkpoints to go on from. Start from its model in a "
                    f"new workdir, with --init={self.location}."
                )
            kept = self.path / f"model-{scores['steps']}"
            shutil.copytree(self.model, kept, dirs_exist_ok=True)
            (self.path / SCORES_FILE).replace(kept / SCORES_FILE)
            log.info("The finished run's model is kept in %s.", kept)
        write_json(self.path / RECORD_FILE, record.to_json())
        self._push()

    def publish(self, spec: Spec, weights: Weights | None) -> None:
        """Follows a checkpoint: makes these weights the run's model, if there are any."""
        if weights:
            store.save(self.model, spec, *weights)
        self._push()

    def write_analysis(self, analysis: dict[str, Any]) -> None:
        """Stores what the report takes from the data, so that a later report needs no data."""
        content = json.dumps({"format_version": ANALYSIS_VERSION} | analysis)
        write_atomic(self.path / ANALYSIS_FILE, content.encode())

    def write_divergence(self, note: dict[str, Any]) -> None:
        """Stores the note that `read_divergence` reads."""
        (self.location / DIVERGED_FILE).write_bytes(json.dumps(note).encode())

    def finish(self, steps: int, scores: dict[str, Any]) -> dict[str, Any]:
        """Records the final scores, which marks the run as ended, and returns them."""
        scores = scores | {"steps": steps}
        write_json(self.path / SCORES_FILE, scores)
        self._push()
        return scores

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

    def _require_shared(self) -> None:
        probe = self.location / ".probe"

        def write_token() -> str:
            token = secrets.token_hex(8)
            probe.write_bytes(token.encode())
            return token

        token = hosts.from_leader(write_token)
        with hosts.together():
            if not probe.exists() or probe.read_bytes().decode() != token:
                raise UserError(
                    f"This host does not see the {self.location} that host 0 writes to, so a "
                    "restart could lose the run. Use a shared disk or a gs:// workdir."
                )
        hosts.from_leader(probe.unlink)

    def _push(self) -> None:
        if self._mirror:
            self._mirror.push()


def _read_if_present(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}
