"""Devices: pmap, the layout of a batch, and precision."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Int
from numpy._core._multiarray_umath import __cpu_features__

from detect.common.progress import log
from detect.errors import UserError, suggest
from detect.structures import DEVICE_AXIS, Tree

DATA_SHARE_OF_MEMORY = 0.25
DATA_BYTES_ON_CPU = 2 * 2**30
DETERMINISM = "xla_gpu_deterministic_ops"
PRECISIONS = ("auto", "bfloat16", "float32", "bfloat16_products")
"""In the last, values are float32 and only the inputs of matrix products are rounded."""
FLOAT32_VARIABLE = "DETECT_CPU_FLOAT32"
"""If this is set in the environment, "auto" is float32 on every CPU."""


def is_accelerator() -> bool:
    """Whether JAX computes on something other than the CPU."""
    return jax.default_backend() != "cpu"


def fastest(precision: str) -> str:
    """Turns "auto" into bfloat16 products on a CPU that has instructions for them.

    Timing a product would tell more, but a busy machine would then train another model.
    """
    has_instructions = not is_accelerator() and __cpu_features__.get("AVX512BF16", False)
    wanted = precision == "auto" and not os.environ.get(FLOAT32_VARIABLE)
    return "bfloat16_products" if wanted and has_instructions else precision


def compute_dtype(precision: str = "auto") -> np.dtype:
    """Returns the dtype of feature maps. For "auto" it is bfloat16 on accelerators only."""
    if precision not in PRECISIONS:
        raise UserError(f"There is no precision {precision!r}. {suggest(precision, PRECISIONS)}")
    is_half = precision == "bfloat16" or (precision == "auto" and is_accelerator())
    return jnp.dtype("bfloat16" if is_half else "float32")


def matmul_precision(precision: str) -> contextlib.AbstractContextManager:
    """Gives the products that are traced in the block one of `PRECISIONS`.

    Left to itself, an accelerator would round float32 to TF32 or bfloat16.
    """
    if compute_dtype(precision) != jnp.float32:
        return contextlib.nullcontext()
    return jax.default_matmul_precision(
        "bfloat16" if precision == "bfloat16_products" else "highest"
    )


def announce(dtype: np.dtype, required_platform: str | None = None) -> None:
    """Logs the devices in use, and refuses if they are not of the required platform."""
    platform, kind = jax.default_backend(), jax.devices()[0].device_kind
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    log.info("Platform %s: %d x %s%s, in %s.", platform, jax.device_count(), kind, hosts, dtype)
    if required_platform not in (None, platform):
        raise UserError(
            f"train.platform is {required_platform}, but JAX runs on {platform}. The platforms are "
            "cpu, gpu and tpu; the last two need the cuda or the tpu extra installed."
        )


def local_positions(
    batch_size: int, micro_batches: int = 1
) -> Int[np.ndarray, "devices micro_batches examples"]:
    """Returns this host's positions in a batch laid out as (micro-batch, device, example)."""
    devices = jax.device_count()
    parts = devices * micro_batches
    if remainder := batch_size % parts:
        sharers = f"{devices} devices"
        if micro_batches > 1:
            sharers += f" in {micro_batches} micro-batches"
        fitting = [
            size for size in (batch_size - remainder, batch_size - remainder + parts) if size
        ]
        raise UserError(
            f"train.batch_size is {batch_size}, which {sharers} cannot share equally. Try "
            + " or ".join(f"--config.train.batch_size={size}" for size in fitting)
            + "."
        )
    shape = micro_batches, jax.process_count(), jax.local_device_count(), -1
    return (
        np.arange(batch_size, dtype=np.int32).reshape(shape)[:, jax.process_index()].swapaxes(0, 1)
    )


def parallel(
    function: Callable[..., Any],
    *,
    donate: tuple[int, ...] = (),
    static: tuple[int, ...] = (),
    deterministic: bool = False,
) -> Callable[..., Any]:
    """Wraps `function` in pmap. Arguments and results lead with an axis of this host's devices.

    `donate` and `static` are positions of arguments. A cluster gets its determinism from
    `hosts.joined`, since pmap takes no compiler options and there it cannot be wrapped.
    """
    if jax.process_count() > 1:
        return jax.pmap(
            function, DEVICE_AXIS, donate_argnums=donate, static_broadcasted_argnums=static
        )

    # pmap caches its function and its programs for ever, and on a CPU a few dozen runs would use
    # up Linux's memory mappings. So it gets a weak reference, and an outer jit owns the programs.
    weak: Any = weakref.ref(function)
    mapped = jax.pmap(lambda *args: weak()(*args), DEVICE_AXIS, static_broadcasted_argnums=static)

    def on_all_devices(*args: Any, _keep_alive: Any = function) -> Any:
        return mapped(*args)

    options = {DETERMINISM: True} if deterministic else None
    return jax.jit(
        on_all_devices, donate_argnums=donate, static_argnums=static, compiler_options=options
    )


def compile_ahead(function: Any, *arguments: Any) -> None:
    """Compiles a `parallel` function, so that a later call need not. Any thread may do this.

    Its arrays may be given as `replica_shapes`. Several hosts compile at the first call instead.
    """
    if jax.process_count() == 1:
        function.lower(*arguments).compile()


def replica_shapes(tree: Tree, *leading: int) -> Tree:
    """Returns the shapes of the tree's arrays under the leading axes (device, *leading)."""

    def shape(x: Any) -> jax.ShapeDtypeStruct:
        axes = (jax.local_device_count(), *leading, *x.shape)
        dtype = jax.dtypes.canonicalize_dtype(x.dtype)
        return jax.ShapeDtypeStruct(axes, dtype, sharding=_sharding(DEVICE_AXIS))

    return jax.tree.map(shape, tree)


def sum_over_devices(tree: Tree) -> Tree:
    """Inside a `parallel` function, sums over all hosts' devices."""
    return jax.lax.psum(tree, DEVICE_AXIS)


def cond(predicate: jax.Array, if_true: Callable, if_false: Callable, tree: Tree) -> Tree:
    """Inside a `parallel` function, applies one of two functions to `tree`.

    A branch lets a CPU update the tree in place. It would make a GPU wait for its host, so
    accelerators compute both and select.
    """
    if is_accelerator():
        return jax.tree.map(functools.partial(jnp.where, predicate), if_true(tree), if_false(tree))
    return jax.lax.cond(predicate, if_true, if_false, tree)


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (DEVICE_AXIS,)), PartitionSpec(*axes))


def put(tree: Tree, sharding: Any = None) -> Tree:
    """`jax.device_put`, which on a CPU is waited for.

    A call that had to wait for its input would move to another thread: see `cli.process`.
    """
    placed = jax.device_put(tree, sharding)
    return placed if is_accelerator() else jax.block_until_ready(placed)


def shard(tree: Tree) -> Tree:
    """Sends each slice along the leading axis to its device."""
    return put(tree, _sharding(DEVICE_AXIS))


def replicate(tree: Tree) -> Tree:
    """Puts a copy on each device, in the form that `parallel` functions take and return."""
    count = jax.local_device_count()
    return shard(jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), tree))


def first_replica(tree: Tree) -> Tree:
    """Copies one replica to the host, where it outlives the arrays' donation."""
    shards = jax.device_get(jax.tree.map(lambda x: x.addressable_data(0), tree))
    return jax.tree.map(lambda x: np.array(x[0]), shards)


def gather(tree: Tree) -> Tree:
    """Fetches all hosts' results, and merges their axes (device, example) into one."""
    local = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.device_get(tree))
    return (
        multihost_utils.process_allgather(local, tiled=True) if jax.process_count() > 1 else local
    )


def has_room_for(size: float) -> bool:
    """Whether data of this many bytes may stay on each device. Several hosts always stream."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    room = DATA_SHARE_OF_MEMORY * limit if limit else DATA_BYTES_ON_CPU
    return jax.process_count() == 1 and size <= room


def keep_on_device(table: np.ndarray) -> Callable[[np.ndarray], jax.Array]:
    """Keeps `table` on every device, and returns rows -> table[rows], sharded as by `shard`."""
    take = jax.jit(lambda table, rows: table[rows], out_shardings=_sharding(DEVICE_AXIS))
    return functools.partial(take, jax.device_put(table, _sharding()))
