"""Orbax checkpoints: the latest two, and the best."""

import logging
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orbax.checkpoint as ocp

from detect import variables
from detect.engine.step import State
from detect.errors import UserError
from detect.progress import log

# Orbax warns at every save that it has no OCDBT files to merge, though it was told to write none.
logging.getLogger("absl").addFilter(lambda record: "merge of OCDBT" not in str(record.msg))


class Best(NamedTuple):
    """The best evaluation so far."""

    step: int
    scores: dict[str, Any]


class _DamagedError(Exception):
    pass


class Checkpoints:
    """One replica of the state, as arrays by path, so that it opens on any number of devices."""

    def __init__(self, directory: Path) -> None:
        policies = ocp.checkpoint_managers

        # Of the checkpoints that were the best when they were saved, the latest is the best.
        def rank(metrics: dict[str, int]) -> int:
            return metrics["rank"]

        best = policies.BestN(get_metric_fn=rank, n=1)
        options = ocp.CheckpointManagerOptions(
            best_fn=rank,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            cleanup_tmp_directories=True,
        )
        handlers = {
            # Orbax finds its OCDBT files by a glob, which fails under a folder named `run [1]`.
            "state": ocp.PyTreeCheckpointHandler(use_ocdbt=False),
            "record": ocp.JsonCheckpointHandler(),
        }
        self._directory = directory.resolve()
        self._manager = ocp.CheckpointManager(
            self._directory, options=options, item_handlers=handlers
        )

    def save(self, state: State, best: Best | None) -> None:
        """Starts to write a state that is on the host. `close` waits for it."""
        step, arrays = int(state.step), _arrays(state)
        record = {"best": best and best._asdict(), "checksums": _checksums(arrays)}
        items = ocp.args.Composite(
            state=ocp.args.PyTreeSave(arrays), record=ocp.args.JsonSave(record)
        )
        metrics = {"rank": step if best and best.step == step else -1}
        if not self._manager.save(step, args=items, metrics=metrics):
            raise RuntimeError(f"The checkpoint of step {step} was not saved in {self._directory}.")

    def exist(self) -> bool:
        """Whether there is anything to restore."""
        return self._manager.latest_step() is not None

    def restore(self, shapes: State) -> tuple[State, Best | None]:
        """The newest whole checkpoint. Damaged ones that are newer than it are deleted."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        for position, step in enumerate(steps):
            try:
                arrays, record = self._read(step)
            except _DamagedError as error:
                log.warning("The checkpoint of step %d is damaged: %s", step, error)
                continue
            expected = {name: leaf.shape for name, leaf in _arrays(shapes).items()}
            found = {name: leaf.shape for name, leaf in arrays.items()}
            if differences := expected.items() ^ found.items():
                raise UserError(
                    f"The checkpoint in {self._directory} does not fit this model and optimiser: "
                    f"they differ in {min(differences)[0]}. Train in a new workdir."
                )
            for damaged in steps[:position]:
                self._manager.delete(damaged)
            log.info("Resuming from step %d.", step)
            leaves = {path: arrays[_name(path)] for path in variables.flatten(shapes)}
            return variables.replace(shapes, leaves), record["best"] and Best(**record["best"])
        raise UserError(
            f"Every checkpoint in {self._directory} is damaged. Restore them from a copy, or train "
            "in a new workdir."
        )

    def _read(self, step: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        items = ocp.args.Composite(state=ocp.args.PyTreeRestore(), record=ocp.args.JsonRestore())
        try:
            restored = self._manager.restore(step, args=items)
        except Exception as error:  # Orbax and TensorStore have no error type for damage.
            raise _DamagedError(str(error)[:200]) from error
        arrays, record = dict(restored["state"]), restored["record"]
        if _checksums(arrays) != record.get("checksums"):
            raise _DamagedError("its arrays do not match their checksums.")
        return arrays, record

    def close(self) -> None:
        """Waits until everything is written."""
        self._manager.close()


def _name(path: str) -> str:
    return path.replace("/", ".")


def _arrays(state: State) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in variables.flatten(state).items()}


def _checksums(arrays: dict[str, np.ndarray]) -> dict[str, int]:
    return {
        name: zlib.crc32(np.ascontiguousarray(x).view(np.uint8).data) for name, x in arrays.items()
    }
