"""Writes all that training leaves behind: logs, checkpoints and the best weights."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect.common.progress import log
from detect.engine import devices, hosts, writers
from detect.engine.checkpoints import Best, Checkpoints
from detect.engine.plan import Plan
from detect.engine.step import Measurements, State
from detect.engine.writers import Entry, OpenWriter, Writer
from detect.structures import Weights

CHECKPOINTS_FOLDER = "checkpoints"

Publish = Callable[[Weights | None], None]
"""Called once a checkpoint is complete, with its weights if they are the ones to ship."""


class Recorder:
    """Every host has one and makes the same calls, but only the leader's touches the disk."""

    def __init__(
        self, plan: Plan, workdir: Path, publish: Publish | None, more_writers: Sequence[OpenWriter]
    ) -> None:
        self.best: Best | None = None
        self._plan, self._workdir, self._publish = plan, workdir, publish
        is_leader = hosts.is_leader()
        self._checkpoints = Checkpoints(workdir / CHECKPOINTS_FOLDER) if is_leader else None
        console = functools.partial(writers.console, plan)
        self._openers: list[OpenWriter] = [
            console,
            writers.json_lines,
            writers.tensorboard,
            *more_writers,
        ]
        self._writers: list[Writer] = []
        self.opened = contextlib.ExitStack()
        """Leaving it closes the writers, and waits until everything is written."""
        if self._checkpoints:
            self.opened.callback(self._checkpoints.close)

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
            for open_writer in self._openers:
                self._writers.append(self.opened.enter_context(open_writer(self._workdir, step)))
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
        measurements: Measurements,
        scores: dict[str, Any],
        state: State | None,
    ) -> None:
        """Logs a step with its evaluation, if it had one, and saves its state, if that is given."""
        key = self._plan.select_by
        if scores and (self.best is None or scores[key] >= self.best.scores[key]):
            self.best = Best(step, scores)
        if scores and self.best:
            scores = scores | {"best_step": self.best.step}
        if self._checkpoints:
            self._checkpoints.wait(block=False)
            arrays = jax.device_get(measurements.histograms).items()
            histograms = {name: x[np.isfinite(x)] for name, x in arrays if np.isfinite(x).any()}
            images = devices.first_replica(measurements.images)
            for write in self._writers:
                write(Entry(step, scalars, scores, histograms, images))
        if state is not None:
            self._save(state)

    def wait(self) -> None:
        """Waits until the latest checkpoint is written."""
        if self._checkpoints:
            self._checkpoints.wait()

    def _save(self, state: State) -> None:
        if self._checkpoints:
            publish = functools.partial(self._publish_if_best, state, self.best)
            self._checkpoints.save(state, self.best, publish)

    def _publish_if_best(self, state: State, best: Best | None) -> None:
        if self._publish:
            self._publish(state.weights if best is None or best.step == state.step else None)
