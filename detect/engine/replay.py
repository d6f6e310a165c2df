"""Finds the next step that is not finite, and the operation that made it so."""

import contextlib
import functools
from pathlib import Path

import jax
import numpy as np

from detect.common.progress import log, track
from detect.engine import devices
from detect.engine.checkpoints import Checkpoints
from detect.engine.faults import Fault
from detect.engine.origins import Origin, find_origin
from detect.engine.plan import Plan
from detect.engine.recorder import CHECKPOINTS_FOLDER
from detect.engine.step import State, accumulate, first_state, new_weights, parallel_step
from detect.engine.stepper import Stepper
from detect.structures import DEVICE_AXIS, Task, Tree


@jax.debug_nans(False)  # It would stop the search, inside the compiled step.
def replay(task: Task, plan: Plan, workdir: Path) -> tuple[Fault | None, Origin | None]:
    """Trains on from the latest checkpoint, and saves nothing, until a step is not finite.

    Returns what was wrong with that step, if there is one, and the operation at which that began.
    """

    def new_state() -> State:
        return first_state(plan, *new_weights(task, plan))

    shapes = jax.eval_shape(new_state)
    with contextlib.closing(Checkpoints(workdir / CHECKPOINTS_FOLDER)) as checkpoints:
        restored = checkpoints.restore(shapes)
    first = restored[0] if restored else jax.device_get(new_state())
    state, steps = devices.replicate(first), range(int(first.step), plan.steps)
    with contextlib.closing(Stepper(task, plan, parallel_step(task, plan), shapes, steps)) as ahead:
        for index in track(steps, "Looking for the step", plan.steps, done=steps.start):
            state, measurements = ahead.advance(state, index)
            if fault := Fault.of(index, measurements, shapes):
                break
        else:
            return None, None
    log.info("Taking step %d again, with every operation watched.", index + 1)
    # A step that is skipped changes nothing but the counts.
    before = devices.first_replica(state)._replace(step=np.int32(index))

    def on_devices(state: State, constants: Tree, examples: Tree) -> Tree:
        step = functools.partial(accumulate, task, plan, state, constants, size=task.size(index))
        # A vmap stands in for pmap, so that the batch is shared out as it was.
        (grads, terms, *_), stats, _ = jax.vmap(step, axis_name=DEVICE_AXIS)(examples, positions)
        return terms, grads, stats

    positions = ahead.positions
    examples = jax.device_get(task.batch(index, positions))
    return fault, find_origin(on_devices, before, task.constants, examples)
