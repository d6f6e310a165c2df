"""Writes all that training leaves behind: logs, checkpoints and the best weights."""

import contextlib
import functools
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect.common.files import write_atomic
from detect.common.progress import log
from detect.engine import hosts
from detect.engine.checkpoints import Best, Checkpoints
from detect.engine.plan import Plan
from detect.engine.step import State
from detect.structures import Tree, Weights

METRICS_FILE = "metrics.jsonl"
CHECKPOINTS_FOLDER = "checkpoints"

Publish = Callable[[Weights | None], None]
"""Called once a checkpoint is complete, with its weights if they are the ones to ship."""


class Recorder:
    """Every host has one and makes the same calls, but only the leader's touches the disk."""

    def __init__(self, plan: Plan, workdir: Path, publish: Publish | None) -> None:
        self.best: Best | None = None
        self._plan, self._workdir, self._publish = plan, workdir, publish
        is_leader = hosts.is_leader()
        self._checkpoints = Checkpoints(workdir / CHECKPOINTS_FOLDER) if is_leader else None
        self._logs: _Logs | None = None

    def resume(self, shapes: State) -> State | None:
        """Returns the newest intact checkpoint's state on every host, or None at the very start."""
        state = shapes

        def restore() -> tuple[bool, Best | None]:
            nonlocal state
            assert self._checkpoints
            step, best = 0, None
            if restored := self._checkpoints.restore(shapes):
                state, best = restored
                step = int(state.step)
                self._publish_if_best(state, best)  # A kill may have come just before it.
            self._logs = _Logs(self._workdir, step, self._plan.steps)
            return bool(restored), best

        was_restored, best = hosts.from_leader(restore)
        self.best = Best(*best) if best else None
        return hosts.arrays_from_leader(state) if was_restored else None

    def record_start(self, scores: dict[str, Any], state: State) -> None:
        """Saves the state before the first step as the best so far."""
        key, self.best = self._plan.select_by, Best(0, scores)
        log.info("The starting model's %s is %.4f.", key, scores[key])
        self._save(state)

    def record(
        self,
        step: int,
        scalars: Mapping[str, float],
        histograms: Mapping[str, Tree],
        scores: dict[str, Any],
        state: State | None,
    ) -> None:
        """Logs a step with its evaluation, if it had one, and saves its state, if that is given."""
        key = self._plan.select_by
        if scores and (self.best is None or scores[key] >= self.best.scores[key]):
            self.best = Best(step, scores)
        if scores and self.best:
            scores = scores | {"best_step": self.best.step}
        if self._logs and self._checkpoints:
            self._checkpoints.wait(block=False)
            self._logs.write(step, scalars, scores, jax.device_get(histograms))
        if state is not None:
            self._save(state)

    def close(self) -> None:
        """Waits until everything is written."""
        if self._logs:
            self._logs.close()
        if self._checkpoints:
            self._checkpoints.close()

    def _save(self, state: State) -> None:
        if self._logs and self._checkpoints:
            self._logs.flush()
            publish = functools.partial(self._publish_if_best, state, self.best)
            self._checkpoints.save(state, self.best, publish)

    def _publish_if_best(self, state: State, best: Best | None) -> None:
        if self._publish:
            self._publish(state.weights if best is None or best.step == state.step else None)


class _Logs:
    """metrics.jsonl, TensorBoard's events and the console. Entries after `start` are dropped."""

    def __init__(self, workdir: Path, start: int, steps: int) -> None:
        from tensorboardX import SummaryWriter  # It imports PyTorch, if that is installed.

        self._path, self._steps = workdir / METRICS_FILE, steps
        kept = (entry for entry in read_metrics(workdir) if entry["step"] <= start)
        write_atomic(self._path, b"".join(map(_json_line, kept)))
        self._events = SummaryWriter(str(workdir), purge_step=start + 1)

    def write(
        self,
        step: int,
        scalars: Mapping[str, float],
        scores: Mapping[str, Any],
        histograms: Mapping[str, np.ndarray],
    ) -> None:
        """Records one step, with its evaluation if it had one."""
        entry = {"step": step, **scalars, **scores}
        # JSON has no NaN.
        entry = {
            k: None if isinstance(v, float) and not math.isfinite(v) else v
            for k, v in entry.items()
        }
        with self._path.open("ab") as file:
            file.write(_json_line(entry))

        for name, value in entry.items():
            if isinstance(value, int | float) and name != "step":
                self._events.add_scalar(name, value, step)
        for name, values in histograms.items():
            if (finite := values[np.isfinite(values)]).size:
                self._events.add_histogram(name, finite, step)

        shown = [f"loss {scalars['loss']:.4g}", f"{scalars['images_per_second']:.1f} images/s"]
        shown += [
            f"{name} {value:.4f}" for name, value in scores.items() if isinstance(value, float)
        ]
        if scalars["skipped_steps"]:
            shown.append(f"{scalars['skipped_steps']} skipped")
        log.info("step %d of %d: %s", step, self._steps, ", ".join(shown))

    def flush(self) -> None:
        """Writes out what TensorBoard still holds."""
        self._events.flush()

    def close(self) -> None:
        """Flushes, and ends TensorBoard's thread."""
        self._events.close()


def read_metrics(workdir: Path) -> list[dict[str, Any]]:
    """Reads metrics.jsonl, without the lines that are damaged or still being written."""
    path, entries = workdir / METRICS_FILE, []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        with contextlib.suppress(ValueError, RecursionError):
            # After a power cut, a file can have NULs in the place of its last writes.
            entry = json.loads(line.rpartition(b"\0")[2])
            if isinstance(entry, dict) and isinstance(entry.get("step"), int):
                entries.append(entry)
    return entries


def _json_line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
