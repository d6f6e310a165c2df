"""Launches the compiled step, with its batches and its learning rates."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from detect.common.concurrency import CORES, prefetch_map
from detect.engine import devices
from detect.engine.plan import Plan
from detect.engine.step import Measurements, State
from detect.structures import Task, Tree

SIZES_LOOKED_AHEAD = 1000
SCHEDULE_BLOCK = 4096


class Stepper:
    """Feeds the compiled step. Decoding and compiling start at once, on other threads."""

    def __init__(
        self, task: Task, plan: Plan, step: Callable[..., Any], shapes: State, steps: range
    ) -> None:
        self.positions = devices.local_positions(plan.batch_size, plan.micro_batches)
        self._task, self._step, self._batch_size = task, step, plan.batch_size
        placed, learning_rates = devices.shard(self.positions), _learning_rates(plan)
        constants = devices.replicate(jax.device_get(task.constants))

        def batch(index: int) -> Tree:
            examples = devices.shard(task.batch(index, self.positions))
            return constants, examples, placed, devices.shard(learning_rates(index))

        def compile_for(size: Any) -> None:
            devices.compile_ahead(step, devices.replica_shapes(shapes), *batch(steps.start), size)

        self._compiler = ThreadPoolExecutor(max(CORES // 4, 1))
        sizes = dict.fromkeys(map(task.size, [*steps[:SIZES_LOOKED_AHEAD], *steps[-1:]]))
        self._compiling = {size: self._compiler.submit(compile_for, size) for size in sizes}
        self._batches = prefetch_map(batch, steps, workers=2, depth=4)
        self.restart_clock()

    def advance(self, state: State, index: int) -> tuple[State, Measurements]:
        """Launches a step, which donates `state`."""
        if (size := self._task.size(index)) in self._compiling:
            self._compiling.pop(size).result()
        asked = time.perf_counter()
        batch = next(self._batches)
        self._waited += time.perf_counter() - asked
        state, measurements = self._step(state, *batch, size)
        self._steps += 1
        return state, measurements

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


def _learning_rates(plan: Plan) -> Callable[[int], np.ndarray]:
    """Returns step -> its learning rate for each device, computed many steps at a time."""
    schedule = jax.jit(jax.vmap(plan.schedule))

    @functools.lru_cache(maxsize=2)
    def block(number: int) -> np.ndarray:
        return np.asarray(schedule(np.arange(SCHEDULE_BLOCK) + number * SCHEDULE_BLOCK), np.float32)

    count = jax.local_device_count()
    return lambda step: np.full(count, block(step // SCHEDULE_BLOCK)[step % SCHEDULE_BLOCK])
