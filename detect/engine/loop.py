"""The one training loop. It trains any `Task`."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect.common.progress import log, track
from detect.engine import devices, hosts
from detect.engine.checkpoints import Best
from detect.engine.plan import Plan
from detect.engine.recorder import Publish, Recorder
from detect.engine.signals import SignalListener
from detect.engine.step import Measurements, State, first_state, new_weights, parallel_step
from detect.engine.stepper import Stepper
from detect.errors import Diverged, Stopped, UserError
from detect.structures import Task

MAX_SKIPPED_IN_A_ROW = 10
MAX_SKIPPED_SHARE, SKIPS_ALWAYS_ALLOWED = 0.05, 2


def fit(
    task: Task,
    plan: Plan,
    workdir: Path,
    publish: Publish | None = None,
    compiled: Callable[..., Any] | None = None,
) -> Best | None:
    """Trains to the end of the plan, from the latest checkpoint in `workdir` if there is one.

    The weights to ship are those of the best evaluation, or the latest while there has been none.
    Returns the best evaluation, or raises `Stopped` after a signal. `compiled` is the task's
    `parallel_step`, if the caller has one already.
    """

    def new_state() -> State:
        return first_state(plan, *new_weights(task, plan))

    shapes = jax.eval_shape(new_state)
    with contextlib.ExitStack() as stack:
        stack.enter_context(explaining_memory(task, plan))
        recorder = stack.enter_context(contextlib.closing(Recorder(plan, workdir, publish)))
        restored = recorder.resume(shapes)
        steps = range(int(restored.step) if restored else 0, plan.steps)
        stepper = Stepper(task, plan, compiled or parallel_step(task, plan), shapes, steps)
        stack.callback(stepper.close)
        if restored is None:
            first = jax.device_get(new_state()) if hosts.is_leader() else shapes
            restored = hosts.arrays_from_leader(first)
            if plan.evaluate_start and task.evaluate:
                recorder.record_start(task.evaluate(*restored.weights), restored)
        state, restored = devices.replicate(jax.device_get(restored)), None
        listener = SignalListener(60 * plan.checkpoint_minutes)
        stack.enter_context(listener.catching_signals())

        for index in track(steps, "Training", plan.steps, done=steps.start, lines=False):
            if _out_of_patience(index, recorder.best, plan):
                log.info("Ended at step %d, with no better score for train.patience.", index)
                break
            state, measurements = stepper.advance(state, index)
            step, requests = index + 1, listener.poll()
            evaluating = task.evaluate is not None and _due(step, plan.eval_every, plan)
            saving = evaluating or _due(step, plan.checkpoint_every, plan) or any(requests)
            if not (saving or _due(step, plan.log_every, plan) or index == 0):
                continue

            stepper.note_skips(index, measurements.scalars["skipped_steps"])
            scalars = _fetch(measurements) | stepper.speed()
            _stop_if_diverged(task, plan, index, stepper.positions, state, scalars)
            on_host = devices.first_replica(state) if saving else None
            scores = {}
            if evaluating and task.evaluate and on_host:
                scores = task.evaluate(*on_host.weights)
            recorder.record(step, scalars, measurements.histograms, scores, on_host)
            if (requests.terminate or requests.interrupt) and step < plan.steps:
                hosts.from_leader(recorder.close)
                log.info("Stopped after saving step %d. The same command resumes the run.", step)
                raise Stopped(step, requests.interrupt)
            if saving:
                listener.saved()
            stepper.restart_clock()
        hosts.from_leader(recorder.close)
    return recorder.best


def _out_of_patience(step: int, best: Best | None, plan: Plan) -> bool:
    if not (plan.patience and best and _due(step, plan.eval_every, plan)):
        return False
    return step - best.step >= plan.patience * plan.eval_every


def _due(step: int, every: int, plan: Plan) -> bool:
    return step % every == 0 or step == plan.steps


def _fetch(measurements: Measurements) -> dict[str, Any]:
    scalars = devices.first_replica(measurements.scalars)
    return {name: x.item() for name, x in scalars.items()}


def _stop_if_diverged(
    task: Task, plan: Plan, index: int, positions: np.ndarray, state: State, scalars: dict[str, Any]
) -> None:
    """Ends a run whose latest steps were all skipped, or that has skipped too many in all."""
    in_a_row, skipped = int(devices.first_replica(state.skipped_in_a_row)), scalars["skipped_steps"]
    if in_a_row >= min(MAX_SKIPPED_IN_A_ROW, max(index + 1, 2), plan.steps):
        not_finite = [name for name, value in scalars.items() if not math.isfinite(value)]
        names = task.describe(index, positions.ravel()) if task.describe else []
        raise Diverged(
            f"Training stopped at step {index + 1}: the last {in_a_row} steps were not finite and "
            f"were not applied. Not finite: {', '.join(not_finite) or 'the batch statistics'}. "
            "Lower optimizer.learning_rate, or set train.clip_norm."
            + (f" The last batch held: {', '.join(names)}." if names else "")
        )
    # During a streak, the message above is about to say more.
    too_many = skipped > max(MAX_SKIPPED_SHARE * plan.steps, SKIPS_ALWAYS_ALLOWED)
    if too_many and (not in_a_row or index + 1 == plan.steps):
        raise Diverged(
            f"Training stopped at step {index + 1}: {skipped} steps were not finite and were "
            f"skipped, which is over {MAX_SKIPPED_SHARE:.0%} of the run. Look for images on which "
            "the loss or its gradient is NaN, or lower optimizer.learning_rate."
        )


@contextlib.contextmanager
def explaining_memory(task: Task, plan: Plan) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if (
            not isinstance(error, MemoryError)
            and "out of memory" not in str(error).lower()
            and "RESOURCE_EXHAUSTED" not in str(error)
        ):
            raise
        raise UserError(
            f"Out of memory with a batch of {plan.batch_size} in {plan.micro_batches} "
            f"micro-batches on {jax.device_count()} devices, at input size "
            f"{task.size(plan.steps - 1)}. Keep the batch with "
            f"--config.train.micro_batches={2 * plan.micro_batches}, or lower train.batch_size or "
            "model.image_size, or set data.keep_on_device=False."
        ) from error
