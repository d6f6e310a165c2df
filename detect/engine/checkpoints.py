"""Orbax checkpoints: the latest two, and the best.

A step's folder holds Orbax's `state/`, and then `record.json` with a checksum of each file in it.
It counts only once the record is there, so it can be written where nothing can be renamed.
"""

import contextlib
import json
import logging
import shutil
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from detect.common import pytrees
from detect.common.files import write_json
from detect.common.progress import log
from detect.engine.step import State
from detect.errors import UserError
from detect.structures import Weights

RECORD_FILE = "record.json"
LATEST_KEPT = 2


class Best(NamedTuple):
    """The best evaluation so far."""

    step: int
    scores: dict[str, Any]


def saved_steps(directory: Path) -> list[int]:
    """Lists the steps whose saving finished, newest first."""
    folders = directory.iterdir() if directory.is_dir() else ()
    complete = (f for f in folders if f.name.isdecimal() and (f / RECORD_FILE).exists())
    return sorted((int(folder.name) for folder in complete), reverse=True)


def latest_best(directory: Path) -> Best | None:
    """Returns the best evaluation, as the newest checkpoint with an intact record has it."""
    records = filter(None, (_read_record(directory / str(x)) for x in saved_steps(directory)))
    return Best(**best) if (best := next(records, {}).get("best")) else None


class Checkpoints:
    """One replica of the state as arrays by path, which opens on any number of devices.

    Only one host uses this, and Orbax is told not to wait for the others.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        self._writer = ThreadPoolExecutor(1)
        self._orbax = self._writer.submit(_checkpointer)  # The import takes a second.
        self._saving: Future | None = None

    def save(self, state: State, best: Best | None, then: Callable[[], None]) -> None:
        """Starts to write a state that is on the host, and calls `then` once it is complete."""
        self.wait()
        self._saving = self._writer.submit(self._write, state, best, then)

    def wait(self, *, block: bool = True) -> None:
        """Raises the error of a save that failed. With `block`, one under way ends first."""
        if self._saving and (block or self._saving.done()):
            saving, self._saving = self._saving, None
            saving.result()

    def close(self) -> None:
        """Waits until everything is written."""
        self._writer.shutdown()
        self.wait()

    def restore(self, shapes: State) -> tuple[State, Best | None] | None:
        """Restores the newest intact checkpoint, if any, and deletes damaged ones after it."""
        steps = saved_steps(self._directory)
        for position, step in enumerate(steps):
            if (record := self._verified_record(step)) is None:
                log.warning("The checkpoint of step %d is damaged, and is skipped.", step)
                continue
            arrays = self._orbax.result().restore(self._directory / str(step) / "state")
            expected = {name: leaf.shape for name, leaf in _arrays(shapes).items()}
            if differences := expected.items() ^ {(name, x.shape) for name, x in arrays.items()}:
                raise UserError(
                    f"The checkpoint in {self._directory} does not fit this model and optimiser: "
                    f"they differ in {min(differences)[0]}. Train in a new workdir."
                )
            self._delete_all_but(steps[position:])
            log.info("Resuming from step %d.", step)
            leaves = {path: arrays[_name(path)] for path in pytrees.flatten(shapes)}
            best = Best(**record["best"]) if record["best"] else None
            return pytrees.replace(shapes, leaves), best
        if steps:
            raise UserError(
                f"Every checkpoint in {self._directory} is damaged. Restore them from a copy, or "
                "train in a new workdir."
            )
        return None

    def best_weights(self, shapes: Weights) -> Weights | None:
        """Reads the weights to ship, as the newest intact checkpoint names them, if they exist."""
        records = ((step, self._verified_record(step)) for step in saved_steps(self._directory))
        step, record = next((pair for pair in records if pair[1]), (0, None))
        if record and record["best"]:
            step = record["best"]["step"]
        if not record or not self._verified_record(step):
            return None
        arrays = self._orbax.result().restore(self._directory / str(step) / "state")
        fields = ("average.0", "average.1")
        if not any(name.startswith(fields) for name in arrays):
            fields = ("params", "stats")
        params, stats = (
            pytrees.replace(tree, {x: arrays[f"{field}.{_name(x)}"] for x in pytrees.flatten(tree)})
            for field, tree in zip(fields, shapes, strict=True)
        )
        return params, stats

    def _write(self, state: State, best: Best | None, then: Callable[[], None]) -> None:
        step = int(state.step)
        folder = self._directory / str(step)
        try:
            shutil.rmtree(folder, ignore_errors=True)  # What a kill left of an earlier try.
            orbax = self._orbax.result()
            with _without_merge_warning():
                orbax.save(folder / "state", _arrays(state))
            record = {"best": best and best._asdict(), "checksums": _checksums(folder / "state")}
            write_json(folder / RECORD_FILE, record | {"checksum": _checksum_of_json(record)})
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            shutil.rmtree(folder, ignore_errors=True)
            raise UserError(
                f"The checkpoint of step {step} could not be saved in {self._directory}: "
                f"{error!s:.300}. Any earlier one is intact. Make room, and the same command "
                "resumes."
            ) from error
        self._delete_all_but(
            [*saved_steps(self._directory)[:LATEST_KEPT], best.step if best else step]
        )
        then()

    def _verified_record(self, step: int) -> dict[str, Any] | None:
        folder = self._directory / str(step)
        if not (record := _read_record(folder)):
            return None
        intact = record["checksums"].items() <= _checksums(folder / "state").items()
        return record if intact else None

    def _delete_all_but(self, steps: list[int]) -> None:
        for folder in self._directory.iterdir():
            if folder.name.isdecimal() and int(folder.name) not in steps:
                (folder / RECORD_FILE).unlink(missing_ok=True)
                shutil.rmtree(folder)


def _read_record(folder: Path) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, OSError):
        record = json.loads((folder / RECORD_FILE).read_bytes())
        if isinstance(record, dict) and record.pop("checksum", None) == _checksum_of_json(record):
            return record
    return None


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    # Orbax finds its OCDBT files by a glob, which fails under a folder named `run [1]`.
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


@contextlib.contextmanager
def _without_merge_warning() -> Iterator[None]:
    """Orbax warns that it has no OCDBT files to merge, though it was told to write none."""

    def is_useful(record: logging.LogRecord) -> bool:
        return "merge of OCDBT" not in str(record.msg)

    logging.getLogger("absl").addFilter(is_useful)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(is_useful)


def _name(path: str) -> str:
    return path.replace("/", ".")


def _arrays(state: State) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in pytrees.flatten(state).items()}


def _checksums(folder: Path) -> dict[str, int]:
    """Orbax restores a flipped bit without complaint, so each file's content is recorded."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): zlib.crc32(file.read_bytes()) for file in files}


def _checksum_of_json(value: Any) -> int:
    return zlib.crc32(json.dumps(value).encode())
