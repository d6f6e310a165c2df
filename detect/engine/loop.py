"""The one training loop. It trains any `Task`."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect.common.concurrency import CORES, prefetch_map
from detect.common.progress import log, track
from detect.engine import devices, hosts
from detect.engine.checkpoints import Best
from detect.engine.plan import Plan
from detect.engine.recorder import Publish, Recorder
from detect.engine.signals import SignalListener
from detect.engine.step import Measurements, State, first_state, train_step
from detect.errors import Diverged, Stopped, UserError
from detect.structures import Task, Tree

STEPS_IN_FLIGHT = 3
"""The host runs this far ahead of the device: enough to keep it busy, and no more."""
MAX_SKIPPED_IN_A_ROW = 10
MAX_SKIPPED_SHARE, SKIPS_ALWAYS_ALLOWED = 0.05, 2
SIZES_LOOKED_AHEAD = 1000


def fit(task: Task, plan: Plan, workdir: Path, publish: Publish | None = None) -> Best | None:
    """Trains to the end of the plan, from the latest checkpoint in `workdir` if there is one.

    The weights to ship are those of the best evaluation, or the latest while there has been none.
    Returns the best evaluation, or raises `Stopped` after a signal.
    """
    shapes = jax.eval_shape(lambda: _first_state(task, plan))
    with contextlib.ExitStack() as stack:
        stack.enter_context(_explaining_memory(task, plan))
        recorder = stack.enter_context(contextlib.closing(Recorder(plan, workdir, publish)))
        restored = recorder.resume(shapes)
        steps = range(int(restored.step) if restored else 0, plan.steps)
        stepper = stack.enter_context(contextlib.closing(_Stepper(task, plan, shapes, steps)))
        if restored is None:
            first = jax.device_get(_first_state(task, plan)) if hosts.is_leader() else shapes
            restored = hosts.arrays_from_leader(first)
            if plan.evaluate_start and task.evaluate:
                recorder.record_start(task.evaluate(*restored.weights), restored)
        state, restored = devices.replicate(jax.device_get(restored)), None
        listener = SignalListener(60 * plan.checkpoint_minutes)
        stack.enter_context(listener.catching_signals())

        for index in track(steps, "Training", plan.steps, done=steps.start, lines=False):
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


class _Stepper:
    """Feeds the compiled step. Decoding and compiling start at once, on other threads."""

    def __init__(self, task: Task, plan: Plan, shapes: State, steps: range) -> None:
        self.positions = devices.local_positions(plan.batch_size, plan.micro_batches)
        self._task, self._batch_size = task, plan.batch_size
        self._placed = devices.shard(self.positions)

        def step(state: State, examples: Tree, positions: Tree, size: Any) -> Tree:
            return train_step(task, plan, state, examples, positions, size)

        def batch(index: int) -> Tree:
            return devices.shard(task.batch(index, self.positions))

        def compile_for(size: Any) -> None:
            state = devices.replica_shapes(shapes)
            devices.compile_ahead(self._step, state, batch(steps.start), self._placed, size)

        self._step = devices.parallel(
            step, donate=(0,), static=(3,), deterministic=plan.deterministic
        )
        self._compiler = ThreadPoolExecutor(max(CORES // 4, 1))
        sizes = dict.fromkeys(map(task.size, [*steps[:SIZES_LOOKED_AHEAD], *steps[-1:]]))
        self._compiling = {size: self._compiler.submit(compile_for, size) for size in sizes}
        self._batches = prefetch_map(batch, steps, workers=2, depth=4)
        self._in_flight: deque[tuple[int, jax.Array]] = deque(maxlen=STEPS_IN_FLIGHT)
        self._has_warned = False
        self.restart_clock()

    def advance(self, state: State, index: int) -> tuple[State, Measurements]:
        """Launches a step, which donates `state`."""
        if (size := self._task.size(index)) in self._compiling:
            self._compiling.pop(size).result()
        asked = time.perf_counter()
        examples = next(self._batches)
        self._waited += time.perf_counter() - asked
        state, measurements = self._step(state, examples, self._placed, size)
        self._in_flight.append((index, measurements.scalars["skipped_steps"]))
        self.note_skips(*self._in_flight[0])  # This waits for the oldest step in flight.
        self._steps += 1
        return state, measurements

    def note_skips(self, index: int, skipped: jax.Array) -> None:
        """Warns once, as soon as a step is known to have been skipped."""
        if np.asarray(skipped.addressable_data(0)).item() and not self._has_warned:
            log.warning("By step %d, a step was not finite and was skipped.", index + 1)
            self._has_warned = True

    def restart_clock(self) -> None:
        self._began, self._waited, self._steps = time.perf_counter(), 0.0, 0

    def speed(self) -> dict[str, float]:
        """Measures the steps since the clock was restarted, compiling included."""
        seconds = time.perf_counter() - self._began
        speed = self._steps * self._batch_size / seconds
        return {"images_per_second": speed, "data_wait_share": self._waited / seconds}

    def close(self) -> None:
        self._batches.close()
        self._compiler.shutdown(cancel_futures=True)


def _first_state(task: Task, plan: Plan) -> State:
    # Steps fold their numbers into the seed's key, so the start takes one that no step has.
    key = jax.random.fold_in(jax.random.key(plan.seed), 2**32 - 1)
    return first_state(plan, *task.init(key))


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
def _explaining_memory(task: Task, plan: Plan) -> Iterator[None]:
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
