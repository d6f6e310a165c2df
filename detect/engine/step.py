"""The training state, and the one compiled step that advances it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Int

from detect.common import pytrees
from detect.engine import devices
from detect.engine.plan import Plan
from detect.structures import Task, Tree, Weights


class State(NamedTuple):
    """Everything that a checkpoint must hold. Its field names are part of that format."""

    step: Int[Array, ""]  # Steps taken, applied or not.
    seed: Int[Array, ""]
    params: Tree
    stats: Tree
    optimizer: Tree
    average: Weights | None  # The EMA of the parameters and the statistics.
    skipped: Int[Array, ""]  # Steps not applied, because something in them was not finite.
    skipped_in_a_row: Int[Array, ""]

    @property
    def weights(self) -> Weights:
        """The parameters and statistics to evaluate and ship."""
        return self.average or (self.params, self.stats)


class Measurements(NamedTuple):
    """What a step reports. It stays on the device unless the step is logged."""

    scalars: dict[str, Array]
    histograms: dict[str, Array]


def _optimizer(
    plan: Plan, params: Tree, learning_rate: Array | float = 0.0
) -> optax.GradientTransformation:
    optimizer = plan.optimizer(learning_rate=lambda _: learning_rate)
    return optax.selective_transform(optimizer, freeze_mask=pytrees.mask(params, plan.freeze))


def first_state(plan: Plan, params: Tree, stats: Tree) -> State:
    """Returns the state before the first step."""
    zero: Any = np.int32(0)
    seed: Any = np.uint32(plan.seed)
    optimizer = jax.jit(_optimizer(plan, params).init)(params)
    average = (params, stats) if plan.average_decay else None
    return State(zero, seed, params, stats, optimizer, average, zero, zero)


def new_weights(task: Task, plan: Plan) -> Weights:
    """Returns the weights before the first step."""
    # Steps fold their numbers into the seed's key, so the start takes one that no step has.
    return task.init(jax.random.fold_in(jax.random.key(plan.seed), 2**32 - 1))


def example_keys(seed: Array, step: Array | int, positions: Array | np.ndarray) -> Array:
    """Returns the key of each example of a step, by its position in the global batch."""
    step_key = jax.random.fold_in(jax.random.key(seed), step)
    return jax.vmap(jax.random.fold_in, (None, 0))(step_key, positions)


def parallel_step(task: Task, plan: Plan) -> Callable[..., tuple[State, Measurements]]:
    """Returns `train_step` on all devices. It donates the state, and suits a run of any length."""
    step = functools.partial(train_step, task, plan)
    return devices.parallel(step, donate=(0,), static=(4,), deterministic=plan.deterministic)


def train_step(
    task: Task,
    plan: Plan,
    state: State,
    examples: Tree,
    positions: np.ndarray,
    learning_rate: Array,
    size: Any,
) -> tuple[State, Measurements]:
    """Makes one update, on one device. Examples and positions lead with (micro-batch, example)."""
    sums, stats, histograms = _accumulate(task, plan, state, examples, positions, size)
    # Sums are added over all devices and divided once, so the layout cannot change the result.
    grads, terms, count = devices.sum_over_devices(sums)
    grads, terms = jax.tree.map(lambda x: x / jnp.maximum(count, 1), (grads, terms))
    loss, norm = sum(terms.values()), optax.tree.norm(grads)
    finite = jnp.isfinite(jnp.hstack([loss, norm, *map(jnp.ravel, jax.tree.leaves(stats))])).all()
    state = devices.cond(
        finite, lambda old: _applied(plan, old, grads, norm, stats, learning_rate), _skipped, state
    )
    scalars = {"loss": loss, **terms, "gradient_norm": norm, "learning_rate": learning_rate}
    scalars["skipped_steps"] = state.skipped
    return state._replace(step=state.step + 1), Measurements(scalars, histograms)


def _applied(
    plan: Plan, state: State, grads: Tree, norm: Array, stats: Tree, learning_rate: Array
) -> State:
    if plan.clip_norm:
        grads = optax.tree.scale(plan.clip_norm / jnp.maximum(norm, plan.clip_norm), grads)
    transform = _optimizer(plan, state.params, learning_rate)
    updates, optimizer = transform.update(grads, state.optimizer, state.params)
    for pattern, factor in plan.learning_rate_factors.items():
        scaled = optax.masked(optax.scale(factor), pytrees.mask(updates, [pattern]))
        updates, _ = scaled.update(updates, scaled.init(updates))
    params, average = optax.apply_updates(state.params, updates), state.average
    if average is not None:
        # The decay starts low, so that the EMA soon forgets the random start.
        applied = state.step - state.skipped
        decay = jnp.minimum(plan.average_decay, (1 + applied) / (10 + applied))
        frozen = pytrees.mask(params, plan.freeze), pytrees.mask(stats, ())
        average = jax.tree.map(
            lambda old, new, fixed: old if fixed else new + decay * (old - new),
            average,
            (params, stats),
            frozen,
        )
    changes = {"params": params, "stats": stats, "optimizer": optimizer, "average": average}
    return state._replace(**changes, skipped_in_a_row=jnp.int32(0))


def _skipped(state: State) -> State:
    return state._replace(skipped=state.skipped + 1, skipped_in_a_row=state.skipped_in_a_row + 1)


def _accumulate(
    task: Task, plan: Plan, state: State, examples: Tree, positions: np.ndarray, size: Any
) -> tuple[tuple[Tree, dict[str, Array], Array], Tree, dict[str, Array]]:
    """Returns this device's summed gradients, loss terms and count; statistics; histograms."""
    images_seen = jnp.float32(state.step) * plan.batch_size
    frozen = pytrees.mask(state.params, plan.freeze)

    def objective(params: Tree, stats: Tree, index: Array | int) -> tuple[Array, Tree]:
        params = jax.tree.map(lambda x, fixed: lax.stop_gradient(x) if fixed else x, params, frozen)
        part, part_positions = jax.tree.map(lambda x: x[index], (examples, positions))
        keys = example_keys(state.seed, state.step, part_positions)
        loss, stats = task.loss(params, stats, part, keys, images_seen, size)
        terms = {name: term.sum() for name, term in loss.terms.items()}
        return jnp.asarray(sum(terms.values())), (terms, loss.count.sum(), stats, loss.extras)

    def micro_batch(stats: Tree, index: Array | int) -> Tree:
        grads, (terms, count, stats, extras) = jax.grad(objective, has_aux=True)(
            state.params, stats, index
        )
        return (grads, terms, count), stats, extras

    if plan.micro_batches == 1:
        return micro_batch(state.stats, 0)

    def add_next(carry: Tree, index: Array) -> Tree:
        sums, stats, extras = micro_batch(carry[1], index)
        return (optax.tree.add(carry[0], sums), stats), extras

    zeros = optax.tree.zeros_like(jax.eval_shape(micro_batch, state.stats, 0)[0])
    (sums, stats), extras = lax.scan(add_next, (zeros, state.stats), jnp.arange(plan.micro_batches))
    return sums, stats, extras
