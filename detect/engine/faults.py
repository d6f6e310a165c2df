"""Steps that are not finite: what was wrong with them, and when they end a run."""

import math
from typing import Any, NamedTuple

import numpy as np

from detect.common import pytrees
from detect.common.progress import log
from detect.common.text import first_few
from detect.engine import devices
from detect.engine.plan import Plan
from detect.engine.step import Measurements, State
from detect.errors import Diverged
from detect.structures import Task

MAX_SKIPPED_IN_A_ROW = 10
MAX_SKIPPED_SHARE, SKIPS_ALWAYS_ALLOWED = 0.05, 2
NAMES_SHOWN = 8


class Fault(NamedTuple):
    """The step of this index was skipped."""

    step: int
    terms: dict[str, float]  # Those that were not finite.
    parameters: list[str]  # Those whose gradients were not.
    stats: list[str]

    @classmethod
    def of(cls, index: int, measurements: Measurements, shapes: State) -> "Fault | None":
        """Waits for a step, and returns what was wrong with it, if anything was."""
        if devices.first_replica(measurements.applied):
            return None
        terms, finite = devices.first_replica((measurements.terms, measurements.finite))
        parameters, stats = (
            [path for path, is_finite in zip(pytrees.flatten(tree), flags) if not is_finite]  # noqa: B905
            for tree, flags in zip((shapes.params, shapes.stats), finite, strict=True)
        )
        terms = {name: x.item() for name, x in terms.items() if not math.isfinite(x)}
        return cls(index, terms, parameters, stats)

    def __str__(self) -> str:
        parts = [f"{name} was {value}" for name, value in self.terms.items()]
        for paths, kind in ((self.parameters, "the gradient of"), (self.stats, "the statistic")):
            if paths:
                others = f", nor were {len(paths) - 1} others" if len(paths) > 1 else ""
                parts.append(f"{kind} {paths[0]} was not finite{others}")
        return f"In step {self.step + 1}, {'; '.join(parts) or 'the gradient overflowed'}."


class Watch:
    """Sees every step in order, warns of the first fault, and ends a run that has too many."""

    def __init__(self, task: Task, plan: Plan, shapes: State) -> None:
        self._task, self._plan, self._shapes = task, plan, shapes
        self._fault: Fault | None = None  # The first of the latest streak.
        self._in_streak = False

    def see(self, index: int, measurements: Measurements) -> None:
        """Waits for a step, and notes whether it was applied."""
        fault = Fault.of(index, measurements, self._shapes)
        if fault and not self._fault:
            log.warning("%s The step was skipped.", fault)
        if fault and not self._in_streak:
            self._fault = fault
        self._in_streak = fault is not None

    def stop_if_diverged(self, index: int, state: State) -> None:
        """Ends a run whose latest steps were all skipped, or that has skipped too many in all."""
        counts: Any = devices.first_replica((state.skipped_in_a_row, state.skipped))
        (in_a_row, skipped), steps = map(int, counts), self._plan.steps
        too_many = skipped > max(MAX_SKIPPED_SHARE * steps, SKIPS_ALWAYS_ALLOWED)
        if in_a_row >= min(MAX_SKIPPED_IN_A_ROW, max(index + 1, 2), steps):
            cause = f"the last {in_a_row} steps were not finite and were not applied."
        elif too_many and (not in_a_row or index + 1 == steps):  # A streak is about to say more.
            cause = (
                f"{skipped} steps were not finite and were skipped, which is over "
                f"{MAX_SKIPPED_SHARE:.0%} of the run."
            )
        else:
            return
        advice = "Look for a fault in the loss or the model"
        if skipped > index:
            advice += ": no step was ever applied, so the learning rate is not the cause."
        else:
            advice += ", or lower optimizer.learning_rate, or set train.clip_norm."
        parts = f"Training stopped at step {index + 1}: {cause}", *self._details(), advice
        raise Diverged(" ".join(parts))

    def _details(self) -> list[str]:
        if not (self._fault and self._task.describe):
            return [str(self._fault)] if self._fault else []
        names = self._task.describe(self._fault.step, np.arange(self._plan.batch_size))
        return [str(self._fault), f"Its batch held {first_few(names, NAMES_SHOWN)}."]
