"""The training state, and the one compiled step that advances it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Int, UInt8

from detect.common import components, pytrees
from detect.engine import devices
from detect.engine.plan import Plan
from detect.errors import UserError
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
    images: dict[str, UInt8[Array, "height width 3"]]
    applied: Bool[Array, ""]
    terms: dict[str, Array]
    finite: tuple[Bool[Array, " params"], Bool[Array, " stats"]]  # Each gradient and statistic.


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
    return devices.parallel(step, donate=(0,), static=(5,), deterministic=plan.deterministic)


def train_step(
    task: Task,
    plan: Plan,
    state: State,
    constants: Tree,
    examples: Tree,
    positions: np.ndarray,
    learning_rate: Any,
    size: Any,
) -> tuple[State, Measurements]:
    """Makes one update, on one device. Examples and positions lead with (micro-batch, example)."""
    sums, stats, (histograms, images) = accumulate(
        task, plan, state, constants, examples, positions, size
    )
    # Sums are added over all devices and divided once, so the layout cannot change the result.
    grads, terms, count, logged = devices.sum_over_devices(sums)
    grads, terms = jax.tree.map(lambda x: x / jnp.maximum(count, 1), (grads, terms))
    squares = [jnp.square(x).sum() for x in jax.tree.leaves(grads)]
    loss, norm = sum(terms.values()), jnp.sqrt(sum(squares))
    finite_stats = jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(stats)], bool)
    applied = jnp.isfinite(loss) & jnp.isfinite(norm) & finite_stats.all()
    state = devices.cond(
        applied, lambda old: _applied(plan, old, grads, norm, stats, learning_rate), _skipped, state
    )
    scalars = {"loss": loss, **terms, "gradient_norm": norm, "learning_rate": learning_rate}
    scalars["skipped_steps"] = state.skipped
    if taken := logged.keys() & scalars.keys():
        raise UserError(f"The loss logs a scalar as {min(taken)}, which is taken. Rename it.")
    scalars |= {name: x / plan.batch_size for name, x in logged.items()}
    finite = jnp.isfinite(jnp.array(squares)), finite_stats
    measurements = Measurements(scalars, histograms, images, applied, terms, finite)
    return state._replace(step=state.step + 1), measurements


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
            lambda old, new, fixed: old if fixed else _moving_average(old, new, decay),
            average,
            (params, stats),
            frozen,
        )
    changes = {"params": params, "stats": stats, "optimizer": optimizer, "average": average}
    return state._replace(**changes, skipped_in_a_row=jnp.int32(0))


def _moving_average(old: Array, new: Array, decay: Array) -> Array:
    is_count = not jnp.issubdtype(new.dtype, jnp.floating)
    return new if is_count else (new + decay * (old - new)).astype(new.dtype)


def _skipped(state: State) -> State:
    return state._replace(skipped=state.skipped + 1, skipped_in_a_row=state.skipped_in_a_row + 1)


def accumulate(
    task: Task,
    plan: Plan,
    state: State,
    constants: Tree,
    examples: Tree,
    positions: np.ndarray,
    size: Any,
) -> tuple[Tree, Tree, Tree]:
    """Returns this device's summed gradients, terms, count and scalars; stats; arrays to log."""
    loss_of = components.supply(task.loss, constants=constants, ema_weights=state.weights)
    images_seen = jnp.float32(state.step) * plan.batch_size
    frozen = pytrees.mask(state.params, plan.freeze)

    def objective(params: Tree, stats: Tree, index: Array | int) -> tuple[Array, Tree]:
        params = jax.tree.map(lambda x, fixed: lax.stop_gradient(x) if fixed else x, params, frozen)
        part, part_positions = jax.tree.map(lambda x: x[index], (examples, positions))
        keys = example_keys(state.seed, state.step, part_positions)
        loss, stats = loss_of(params, stats, part, keys, images_seen, size)
        terms, scalars = jax.tree.map(jnp.sum, (loss.terms, loss.scalars))
        arrays = loss.extras, jax.tree.map(lambda x: _as_rgb(x[0]), loss.images)
        return jnp.asarray(sum(terms.values())), ((terms, loss.count.sum(), scalars), stats, arrays)

    def micro_batch(stats: Tree, index: Array | int) -> Tree:
        grads, (sums, stats, arrays) = jax.grad(objective, has_aux=True)(state.params, stats, index)
        return (grads, *sums), stats, arrays

    if plan.micro_batches == 1:
        return micro_batch(state.stats, 0)

    def add_next(carry: Tree, index: Array) -> Tree:
        sums, stats, arrays = micro_batch(carry[1], index)
        return (optax.tree.add(carry[0], sums), stats), arrays

    zeros = optax.tree.zeros_like(jax.eval_shape(micro_batch, state.stats, 0)[0])
    indices = jnp.arange(plan.micro_batches)
    (sums, stats), (histograms, images) = lax.scan(add_next, (zeros, state.stats), indices)
    return sums, stats, (histograms, jax.tree.map(lambda x: x[0], images))


def _as_rgb(image: Array) -> UInt8[Array, "height width 3"]:
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise UserError(f"The loss logs an image of shape {image.shape}. It must be grey or RGB.")
    pixels = jnp.atleast_3d(image).round().clip(0, 255).astype(jnp.uint8)
    return jnp.broadcast_to(pixels, (*image.shape[:2], 3))
