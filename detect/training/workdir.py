"""A run's directory. Nothing else above the engine reads or writes a run's files."""

import contextlib
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax

from detect.common import components, gcs, mirror
from detect.common.files import (
    MALFORMED,
    read_arrays,
    read_versioned,
    refusing_damage,
    write_arrays,
    write_atomic,
    write_json,
)
from detect.common.progress import log
from detect.data.duplicates import Fingerprints
from detect.data.holdout import Selection
from detect.engine import hosts
from detect.engine.checkpoints import Checkpoints, latest_best, saved_steps
from detect.engine.recorder import CHECKPOINTS_FOLDER
from detect.engine.writers import METRICS_FILE, read_metrics
from detect.errors import Damaged, UserError
from detect.metrics import describe
from detect.models import build, store
from detect.models.spec import Spec, variable_shapes
from detect.structures import DEFAULT_THRESHOLD, Weights
from detect.training.record import FORMAT_VERSION, RunRecord

RECORD_FILE = "config.json"
SCORES_FILE = "scores.json"
PAGE_FILE = "report.html"
ANALYSIS_FILE = "report.json"
ANALYSIS_VERSION = 1
DIVERGED_FILE = "diverged.json"
SELECTION_FILE = "splits.json"
TRAINED_ON_FILE = "trained_on.safetensors"
TRACKED_FILE = "tracked.json"
CODE_FOLDER = "code-snapshot"
CONTENTS = (
    *(RECORD_FILE, SCORES_FILE, METRICS_FILE, CHECKPOINTS_FOLDER),
    *(store.FOLDER_IN_RUN, PAGE_FILE, ANALYSIS_FILE, SELECTION_FILE, TRAINED_ON_FILE, CODE_FOLDER),
    TRACKED_FILE,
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
        self._mirror = mirror.Mirror(url) if url else None
        self.location = gcs.path(location)
        self.path = self._mirror.folder if self._mirror else Path(location)
        self.model = self.path / store.FOLDER_IN_RUN

    @classmethod
    def for_reading(cls, location: gcs.Location) -> "RunDirectory":
        """Opens a run without locking it. One on a bucket is copied, less its checkpoints."""
        return cls(mirror.local(location, without=CHECKPOINTS_FOLDER))

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Locks the directory for writing, and checks that all hosts see it."""
        with contextlib.ExitStack() as stack:
            hosts.from_leader(lambda: self._lock(stack))
            if jax.process_count() > 1:
                self._require_shared()
            yield

    @property
    def name(self) -> str:
        """The last part of its path, also when that is given as a dot."""
        return Path(os.path.abspath(self.location)).name  # noqa: PTH100 - `resolve` follows links.

    @property
    def has_checkpoint(self) -> bool:
        """Whether there is a step to resume from."""
        return bool(saved_steps(self.location / CHECKPOINTS_FOLDER))

    @property
    def has_progress(self) -> bool:
        """Whether starting again would lose any training."""
        results = (store.FOLDER_IN_RUN, SCORES_FILE)
        return any((self.location / name).exists() for name in results) or self.has_checkpoint

    @property
    def is_run(self) -> bool:
        """Whether the directory has a run's record."""
        return (self.location / RECORD_FILE).exists()

    def read_record(self) -> RunRecord | None:
        """Reads config.json, if this is a run directory."""
        if not self.is_run:
            return None
        path = self.location / RECORD_FILE
        with refusing_damage(path):
            return RunRecord.from_json(read_versioned(path, FORMAT_VERSION))

    def read_selection(self, given: dict[str, Any]) -> Selection | None:
        """Reads how the run divided its images, if `given` is still their fingerprint."""
        stored = _read_if_intact(self.path / SELECTION_FILE)
        is_intact = stored.get("checksum") == _checksum(stored.get("selection"))
        return (
            Selection(*stored["selection"]) if is_intact and stored.get("given") == given else None
        )

    def read_metrics(self) -> list[dict[str, Any]]:
        """Reads the entry of each logged step."""
        return read_metrics(self.path)

    def read_analysis(self) -> dict[str, Any]:
        """Reads what the report took from the data when it was last written."""
        path = self.path / ANALYSIS_FILE
        return read_versioned(path, ANALYSIS_VERSION) if path.exists() else {}

    def read_threshold(self) -> float:
        """Reads the threshold that the run's model predicts at."""
        spec = _read_if_intact(self.model / store.SPEC_FILE).get("spec", {})
        return spec.get("threshold", DEFAULT_THRESHOLD)

    def read_divergence(self) -> dict[str, Any]:
        """Reads the note that a sweep leaves on a run that diverged, if there is one."""
        return _read_if_intact(self.location / DIVERGED_FILE)

    def read_tracked(self) -> dict[str, str]:
        """Reads the id that each experiment tracker knows the run by."""
        return _read_if_intact(self.path / TRACKED_FILE)

    def write_tracked(self, tracker: str, run_id: str) -> None:
        """Adds to what `read_tracked` reads."""
        write_json(self.path / TRACKED_FILE, self.read_tracked() | {tracker: run_id})

    def final_scores(self, steps: int) -> dict[str, Any] | None:
        """Returns the run's scores, if it has already ended at this step."""
        scores = _read_if_intact(self.path / SCORES_FILE)
        return scores if scores.get("steps") == steps and _is_complete(scores) else None

    def require_unused(self) -> None:
        """Refuses a folder that is no run, if it has anything that a run would overwrite."""
        if (self.path / store.SPEC_FILE).exists() or (self.path / store.WEIGHTS_FILE).exists():
            raise UserError(f"{self.location} is a model directory. Choose another workdir.")
        if taken := [name for name in CONTENTS if (self.path / name).exists()]:
            raise UserError(
                f"{self.location} is not a run directory, and training would overwrite its "
                f"{taken[0]}. Choose another workdir."
            )

    def require_resumable(self) -> None:
        """Refuses to start again over a model whose checkpoints are gone."""
        if self.has_progress and not self.has_checkpoint:
            raise UserError(
                f"{self.location} has no checkpoints to go on from. Start from its model in a new "
                f"workdir, with --init={self.location}."
            )

    def restore_model(self, spec: Spec) -> None:
        """Writes the model again from the checkpoints, if it is missing or damaged."""
        try:
            saved = store.load(self.model, trust=set(components.function_names(spec)))
            store.check(saved, self.model)
            read_trained_on(self.model)
        except Damaged as error:
            shapes = variable_shapes(build(**spec))
            with contextlib.closing(Checkpoints(self.path / CHECKPOINTS_FOLDER)) as checkpoints:
                weights = checkpoints.best_weights((shapes["params"], shapes["stats"]))
            if weights is None:
                raise Damaged(
                    f"The model of {self.location} is missing or damaged, and so is its "
                    "checkpoint. Restore them from a copy, or train in a new workdir."
                ) from error
            (self.model / TRAINED_ON_FILE).unlink(missing_ok=True)
            self.publish(spec, weights)
            log.warning("The model was missing or damaged, and is restored from its checkpoint.")

    def begin(self, record: RunRecord, code: Mapping[str, bytes]) -> None:
        """Records what is about to be trained. A finished run that is extended keeps its model."""
        steps = _read_if_intact(self.path / SCORES_FILE).get("steps")
        if isinstance(steps, int) and steps != record.config["train"]["steps"]:
            kept = self.path / f"model-{steps}"
            shutil.copytree(self.model, kept, dirs_exist_ok=True)
            (self.path / SCORES_FILE).replace(kept / SCORES_FILE)
            log.info("The finished run's model is kept in %s.", kept)
        write_json(self.path / RECORD_FILE, record.to_json())
        for name, content in code.items():
            write_atomic(self.path / CODE_FOLDER / name, content)
        self._push()

    def write_selection(
        self, given: dict[str, Any], selection: Selection, trained_on: Fingerprints
    ) -> None:
        """Stores how the images were divided, and all that the model will have been trained on."""
        columns = {name: x for name, x in trained_on._asdict().items() if x is not None}
        if not (self.has_progress and (self.path / TRAINED_ON_FILE).exists()):
            write_arrays(self.path / TRAINED_ON_FILE, columns)
        stored = {"given": given, "selection": selection, "checksum": _checksum(selection)}
        write_atomic(self.path / SELECTION_FILE, json.dumps(stored).encode())
        self._push()

    def publish(self, spec: Spec, weights: Weights | None, threshold: float | None = None) -> None:
        """Follows a checkpoint: makes these weights the run's model, if there are any.

        Its threshold is by default that of the best evaluation. A tree is scored without
        descending it, so such a model stores none.
        """
        if weights:
            if threshold is None and (best := latest_best(self.path / CHECKPOINTS_FOLDER)):
                threshold = best.scores.get("threshold")
            if threshold is not None and not spec.get("tree"):
                spec = spec | {"threshold": threshold}
            store.save(self.model, spec, *weights)
            if not (self.model / TRAINED_ON_FILE).exists() and (seen := read_trained_on(self.path)):
                write_arrays(self.model / TRAINED_ON_FILE, {"digests": seen.digests})
        self._push()

    def write_analysis(self, analysis: dict[str, Any]) -> None:
        """Stores what the report takes from the data, so that a later report needs no data."""
        content = json.dumps({"format_version": ANALYSIS_VERSION} | analysis)
        write_atomic(self.path / ANALYSIS_FILE, content.encode())

    def write_page(self, html: str) -> None:
        """Stores the run's report. A file's name in it need not be Unicode."""
        write_atomic(self.path / PAGE_FILE, html.encode(errors="backslashreplace"))

    def write_divergence(self, note: dict[str, Any]) -> None:
        """Stores the note that `read_divergence` reads."""
        write_atomic(self.location / DIVERGED_FILE, json.dumps(note).encode())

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
            stack.enter_context(self._mirror.opened())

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


def read_trained_on(directory: Path) -> Fingerprints | None:
    """Reads the fingerprints of the training images from a run or a model, if it has them."""
    if not (path := directory / TRAINED_ON_FILE).exists():
        return None
    with refusing_damage(path):
        arrays, metadata = read_arrays(path)
        if "checksum" not in metadata:
            raise ValueError("it has no checksum")
        return Fingerprints(**arrays)


def _read_if_intact(path: Path) -> dict[str, Any]:
    """Reads a file that can be made again, so a damaged one counts as missing."""
    with contextlib.suppress(FileNotFoundError, ValueError, RecursionError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _is_complete(scores: dict[str, Any]) -> bool:
    """Whether stored scores have every value that commands and pages show, each of its type."""
    types: dict[str, Any] = {"split": str | None, "skipped_steps": int}
    if scores.get("split") is not None:
        is_top1 = scores.get("metric") == "top1"
        types |= dict.fromkeys(("top1", "top5") if is_top1 else ("map", "recall"), float)
        types |= {} if is_top1 else {"per_class": dict}
    with contextlib.suppress(*MALFORMED):
        scores = {"skipped_steps": 0} | scores  # Format version 1 does not count them.
        has_types = all(isinstance(scores[key], kind) for key, kind in types.items())
        return has_types and (scores["split"] is None or bool(describe(scores)))
    return False


def _checksum(value: Any) -> int:
    return zlib.crc32(json.dumps(value).encode())
