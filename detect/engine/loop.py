"""The one training loop. It trains any `Task`."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from detect.common.progress import log, track
from detect.engine import devices, hosts
from detect.engine.checkpoints import Best
from detect.engine.faults import Watch
from detect.engine.plan import Plan
from detect.engine.recorder import Publish, Recorder
from detect.engine.signals import SignalListener
from detect.engine.step import Measurements, State, first_state, new_weights, parallel_step
from detect.engine.stepper import Stepper
from detect.engine.writers import OpenWriter
from detect.errors import Stopped, UserError
from detect.structures import Task

STEPS_IN_FLIGHT = 3
"""The host runs this far ahead of the device: enough to keep it busy, and no more."""
STEPS_BEFORE_PROFILE, STEPS_PROFILED = 10, 5
PROFILE_FOLDER = "profile"


def fit(
    task: Task,
    plan: Plan,
    workdir: Path,
    publish: Publish | None = None,
    compiled: Callable[..., Any] | None = None,
    writers: Sequence[OpenWriter] = (),
) -> Best | None:
    """Trains to the end of the plan, from the latest checkpoint in `workdir` if there is one.

    The weights to ship are those of the best evaluation, or the latest while there has been none.
    Returns the best evaluation, or raises `Stopped` after a signal. `compiled` is the task's
    `parallel_step`, if the caller has one already. `writers` get the metrics too.
    """

    def new_state() -> State:
        return first_state(plan, *new_weights(task, plan))

    shapes = jax.eval_shape(new_state)
    with contextlib.ExitStack() as stack:
        stack.enter_context(explaining_memory(task, plan))
        recorder = Recorder(plan, workdir, publish, writers)
        stack.enter_context(recorder.opened)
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
        watch, in_flight = Watch(task, plan, shapes), deque[tuple[int, Measurements]]()
        indices: Any = steps
        if plan.profile and hosts.is_leader():
            traced = _profiled(steps, workdir / PROFILE_FOLDER)
            indices = stack.enter_context(contextlib.closing(traced))

        for index in track(indices, "Training", plan.steps, done=steps.start, lines=False):
            if _out_of_patience(index, recorder.best, plan):
                log.info("Ended at step %d, with no better score for train.patience.", index)
                break
            state, measurements = stepper.advance(state, index)
            step, requests = index + 1, listener.poll()
            evaluating = task.evaluate is not None and _due(step, plan.eval_every, plan)
            saving = evaluating or _due(step, plan.checkpoint_every, plan) or any(requests)
            logging = saving or _due(step, plan.log_every, plan) or index == 0
            in_flight.append((index, measurements))
            while len(in_flight) >= (1 if logging else STEPS_IN_FLIGHT):
                watch.see(*in_flight.popleft())
            if not logging:
                continue

            scalars = _fetch(measurements) | stepper.speed()
            watch.stop_if_diverged(index, state)
            on_host = devices.first_replica(state) if saving else None
            scores = {}
            if evaluating and task.evaluate and on_host:
                scores = task.evaluate(*on_host.weights)
            recorder.record(step, scalars, measurements, scores, on_host)
            if (requests.terminate or requests.interrupt) and step < plan.steps:
                hosts.from_leader(recorder.wait)
                log.info("Stopped after saving step %d. The same command resumes the run.", step)
                raise Stopped(step, requests.interrupt)
            if saving:
                listener.saved()
            stepper.restart_clock()
        hosts.from_leader(recorder.wait)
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


def _profiled(steps: range, folder: Path) -> Generator[int]:
    """Yields the steps, and traces a few once compiling is over. The last of them is waited for."""
    start = min(STEPS_BEFORE_PROFILE, max(len(steps) - STEPS_PROFILED, 0))
    yield from steps[:start]
    with jax.profiler.trace(folder, create_perfetto_trace=True):
        for index in steps[start : start + STEPS_PROFILED]:
            with jax.profiler.StepTraceAnnotation("train", step_num=index):
                yield index
        jax.block_until_ready(jax.live_arrays())
    log.info("The trace is in %s.", folder)
    yield from steps[start + STEPS_PROFILED :]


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
