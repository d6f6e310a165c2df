"""All that a run leaves behind: logs, checkpoints and the best weights. One host writes it."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

from detect.engine import hosts
from detect.engine.checkpoints import Best, Checkpoints
from detect.engine.logs import Logs
from detect.engine.plan import Plan
from detect.engine.step import State
from detect.structures import Tree

Publish = Callable[[tuple[Tree, Tree] | None], None]
"""Called once a checkpoint is whole, with its weights if they are the ones to ship."""


class Journal:
    """Every host has one and makes the same calls, but only the leader's touches the disk."""

    def __init__(self, plan: Plan, workdir: Path, publish: Publish | None) -> None:
        self.best: Best | None = None
        self._plan, self._workdir, self._publish = plan, workdir, publish
        self._checkpoints = Checkpoints(workdir / "checkpoints") if hosts.is_leader() else None
        self._logs: Logs | None = None

    def resume(self, shapes: State) -> State | None:
        """The state of the newest whole checkpoint, on every host, or None at the very start."""
        state = shapes

        def restore() -> tuple[int, Best | None]:
            nonlocal state
            assert self._checkpoints
            step, best = 0, None
            if restored := self._checkpoints.restore(shapes):
                state, best = restored
                step = int(state.step)
                self._announce(state, best)  # A kill may have come just before it.
            self._logs = Logs(self._workdir, step, self._plan.steps)
            return step, best

        step, best = hosts.from_leader(restore)
        self.best = Best(*best) if best else None
        return hosts.arrays_from_leader(state) if step else None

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
        if self._logs and self._checkpoints:
            self._checkpoints.wait(block=False)
            self._logs.write(step, scalars, scores, jax.device_get(histograms))
            if state is not None:
                self._logs.flush()
                self._checkpoints.save(
                    state, self.best, functools.partial(self._announce, state, self.best)
                )

    def close(self) -> None:
        """Waits until everything is written."""
        if self._logs:
            self._logs.close()
        if self._checkpoints:
            self._checkpoints.close()

    def _announce(self, state: State, best: Best | None) -> None:
        if self._publish:
            self._publish(state.weights if best is None or best.step == state.step else None)
