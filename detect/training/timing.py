"""Times a new run's own programs on its own data, to turn `train.minutes` into steps."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import jax
import numpy as np

from detect.assemble import Config, length
from detect.assemble.auto import training_sizes
from detect.common.progress import log
from detect.data import Splits
from detect.engine import devices, hosts
from detect.engine.plan import Plan
from detect.engine.step import first_state
from detect.inference.evaluator import Evaluator
from detect.structures import Task, Weights

STEPS_TIMED_ON_CPU, STEPS_TIMED_ON_ACCELERATOR = 3, 20
UNTIMED_SECONDS = 12
"""For what is not timed: imports, checkpoints and the report."""


def seconds_per_step(
    config: Config,
    task: Task,
    plan: Plan,
    compiled: Callable[..., Any],
    weights: Weights,
    compiling: list[Future],
) -> float:
    """Takes a few steps on a copy of the state, once the other `compiling` has ended."""
    positions = devices.local_positions(plan.batch_size, plan.micro_batches)
    sizes = training_sizes(config)
    no_learning = np.zeros(len(positions), np.float32)
    constants = devices.replicate(jax.device_get(task.constants))
    arguments = constants, *devices.shard((task.batch(0, positions), positions, no_learning))
    state = devices.replicate(jax.device_get(first_state(plan, *weights)))

    def take_steps(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state, _ = compiled(state, *arguments, sizes[len(sizes) // 2])
        jax.block_until_ready(state)

    take_steps(2)
    wait(compiling)
    count = STEPS_TIMED_ON_ACCELERATOR if devices.is_accelerator() else STEPS_TIMED_ON_CPU
    step = _seconds(take_steps, count) / count
    # Stored features make a batch slow the first time, and quick whenever it is repeated.
    first, again = (_seconds(task.batch, 1, positions) for _ in range(2))
    batch = again + (first - again) / config["train"]["repeats"]
    # On a CPU, batches and steps share the cores.
    return max(step, batch / 2) if devices.is_accelerator() else step + batch


def choose_length(
    config: Config,
    requested: Config,
    splits: Splits,
    evaluator: Evaluator,
    weights: Weights,
    step: float,
    began: float,
    scores_start: bool,
) -> Config:
    """Times scoring too, and returns the config with as many steps as its minutes allow.

    `step` is in seconds, and `began` is the run's start on the clock of `time.perf_counter`.
    """
    samples, image = splits.validation or splits.test, 0.0
    if samples:
        image = evaluator.seconds_per_image(samples, weights)
    validation, test = (image * len(part or ()) for part in (splits.validation, splits.test))
    overhead = time.perf_counter() - began + test + scores_start * validation + UNTIMED_SECONDS
    seconds = {"overhead": overhead, "step": step, "validation": validation}
    config = hosts.from_leader(lambda: length.with_minutes(config, requested, **seconds))
    train = config["train"]
    epochs = train["steps"] / length.steps_for_epochs(config, 1000, len(splits.train)) * 1000
    log.info(
        "%g minutes allow %d steps, which are %.1f epochs.",
        train["minutes"],
        train["steps"],
        epochs,
    )
    if overhead + validation > 60 * train["minutes"] * (1 - length.MIN_TRAINING_SHARE):
        extra = (overhead + validation) / 60 - train["minutes"] * (1 - length.MIN_TRAINING_SHARE)
        log.info("Starting and scoring will make the run about %.1f minutes longer.", extra)
    return config


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start
