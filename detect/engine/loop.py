"""The one training loop. It trains any `Task`."""

import contextlib
import functools
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect.engine import devices
from detect.engine.checkpoints import Best, Checkpoints
from detect.engine.logs import Logs
from detect.engine.plan import Plan
from detect.engine.step import Measurements, State, first_state, train_step
from detect.errors import UserError
from detect.progress import track
from detect.structures import Task, Tree
from detect.threads import CORES, ahead

STEPS_IN_FLIGHT = 3
"""The host runs this far ahead of the device: enough to keep it busy, and no more."""
MOST_SKIPPED_IN_A_ROW = 10
SIZES_LOOKED_AHEAD = 1000


def fit(
    task: Task, plan: Plan, workdir: Path, publish: Callable[[Tree, Tree], None] | None = None
) -> Best | None:
    """Trains to the end of the plan, from the latest checkpoint in `workdir` if there is one.

    `publish` receives the parameters and statistics of each checkpoint that is the best so far,
    or of every checkpoint while there has been no evaluation. Returns the best evaluation.
    """
    positions = devices.local_positions(plan.batch_size, plan.micro_batches)

    @functools.partial(devices.parallel, donate_argnums=0, static_broadcasted_argnums=3)
    def advance(state: State, examples: Tree, places: Tree, size: Any) -> Tree:
        return train_step(task, plan, state, examples, places, size)

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(workdir / "checkpoints")))
        placed, shapes = devices.shard(positions), jax.eval_shape(lambda: _first_state(task, plan))
        restored = checkpoints.restore(shapes) if checkpoints.exist() else None
        start = int(restored[0].step) if restored else 0
        steps = range(start, plan.steps)

        def batch(index: int) -> Tree:
            return devices.shard(task.batch(index, positions))

        def compile_for(size: Any) -> None:
            devices.compile_ahead(
                advance, devices.replica_shapes(shapes), batch(start), placed, size
            )

        # Decoding, compiling and drawing the first weights all go on at once.
        compiler = ThreadPoolExecutor(max(CORES // 4, 1))
        stack.callback(compiler.shutdown, cancel_futures=True)
        sizes = dict.fromkeys(map(task.size, [*steps[:SIZES_LOOKED_AHEAD], *steps[-1:]]))
        compiling = {size: compiler.submit(compile_for, size) for size in sizes}
        state, best = restored or (jax.device_get(_first_state(task, plan)), None)
        state, restored = devices.replicate(state), None

        logs = stack.enter_context(contextlib.closing(Logs(workdir, start, plan.steps)))
        batches = stack.enter_context(contextlib.closing(ahead(batch, steps, workers=2, depth=4)))
        in_flight: deque[Any] = deque(maxlen=STEPS_IN_FLIGHT)
        meter = _Meter(plan.batch_size)

        for index in track(steps, "Training", plan.steps, done=start, lines=False):
            with meter.waiting():
                examples = next(batches)
            if (size := task.size(index)) in compiling:
                compiling.pop(size).result()
            state, measurements = advance(state, examples, placed, size)
            in_flight.append(measurements.scalars["loss"])
            in_flight[0].block_until_ready()
            meter.steps += 1

            step = index + 1
            evaluating = task.evaluate is not None and _due(step, plan.eval_every, plan)
            saving = evaluating or _due(step, plan.checkpoint_every, plan)
            if not (saving or _due(step, plan.log_every, plan) or index == start):
                continue
            scalars, histograms = _fetch(state, measurements)
            scalars |= meter.read()
            _stop_if_stuck(task, index, positions, state, scalars)
            scores = {}
            if saving:
                on_host: State = devices.first_replica(state)
                if evaluating and task.evaluate:
                    scores = task.evaluate(*on_host.weights)
                    if best is None or scores[plan.select_by] >= best.scores[plan.select_by]:
                        best = Best(step, scores)
            # The log and the model come first: a kill before the checkpoint repeats both.
            logs.write(step, scalars, scores, histograms)
            if saving:
                if publish and (best is None or best.step == step):
                    publish(*on_host.weights)
                checkpoints.save(on_host, best)
            meter = _Meter(plan.batch_size)
    return best


def _first_state(task: Task, plan: Plan) -> State:
    # Steps fold their numbers into the seed's key, so the start takes one that no step has.
    key = jax.random.fold_in(jax.random.key(plan.seed), 2**32 - 1)
    return jax.jit(functools.partial(first_state, plan))(*task.init(key))


def _due(step: int, every: int, plan: Plan) -> bool:
    return step % every == 0 or step == plan.steps


def _fetch(
    state: State, measurements: Measurements
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    scalars = devices.first_replica(measurements.scalars | {"skipped_steps": state.skipped})
    return {name: x.item() for name, x in scalars.items()}, jax.device_get(measurements.histograms)


def _stop_if_stuck(
    task: Task, index: int, positions: np.ndarray, state: State, scalars: dict[str, float]
) -> None:
    in_a_row = int(devices.first_replica(state.skipped_in_a_row))
    if in_a_row < min(MOST_SKIPPED_IN_A_ROW, index + 1) or index == 0:
        return
    culprits = [name for name, value in scalars.items() if not math.isfinite(value)]
    names = task.describe(index, positions.ravel()) if task.describe else []
    raise UserError(
        f"Training stopped at step {index + 1}: the last {in_a_row} steps were not finite and were "
        f"not applied. Not finite: {', '.join(culprits) or 'the batch statistics'}. Lower "
        "optimizer.learning_rate, or set train.clip_norm."
        + (f" The last batch held: {', '.join(names)}." if names else "")
    )


class _Meter:
    """The speed of training since it was made."""

    def __init__(self, batch_size: int) -> None:
        self.steps, self._batch_size = 0, batch_size
        self._began, self._waited = time.perf_counter(), 0.0

    @contextlib.contextmanager
    def waiting(self) -> Any:
        began = time.perf_counter()
        yield
        self._waited += time.perf_counter() - began

    def read(self) -> dict[str, float]:
        seconds = time.perf_counter() - self._began
        return {
            "images_per_second": self.steps * self._batch_size / seconds,
            "data_wait_share": self._waited / seconds,
        }
