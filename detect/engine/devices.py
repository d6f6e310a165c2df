"""All about devices: pmap, the layout of a batch, precision and the compilation cache."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Int

from detect.errors import UserError, suggest
from detect.progress import log
from detect.structures import DEVICE_AXIS, Tree

COMPILATION_CACHE_BYTES = 2 * 2**30
DATA_SHARE_OF_MEMORY = 0.25
DATA_BYTES_ON_CPU = 2 * 2**30
DETERMINISM = "xla_gpu_deterministic_ops"
PRECISIONS = ("auto", "bfloat16", "float32")


def is_accelerator() -> bool:
    """Whether JAX computes on something other than the CPU."""
    return jax.default_backend() != "cpu"


def compute_dtype(precision: str = "auto") -> np.dtype:
    """What convolutions run in. "auto" is bfloat16 on accelerators and float32 on the CPU."""
    if precision not in PRECISIONS:
        raise UserError(f"There is no precision {precision!r}. {suggest(precision, PRECISIONS)}")
    if precision == "auto":
        precision = "bfloat16" if is_accelerator() else "float32"
    return jnp.dtype(precision)


def announce(dtype: np.dtype, required_platform: str | None = None) -> None:
    """Says what will compute, and refuses if that is not the required platform."""
    platform, kind = jax.default_backend(), jax.devices()[0].device_kind
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    if jax.process_index():
        log.setLevel("WARNING")  # The first host speaks for all.
    log.info("Platform %s: %d x %s%s, in %s.", platform, jax.device_count(), kind, hosts, dtype)
    if required_platform not in (None, platform):
        raise UserError(
            f"train.platform is {required_platform}, but JAX runs on {platform}. The platforms are "
            "cpu, gpu and tpu; the last two need the cuda or the tpu extra installed."
        )


def cache_compilations() -> None:
    """Keeps compiled programs between runs, unless JAX has been given a cache already.

    Whoever can write to the cache can run code in this process, so only its owner may enter it.
    """
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    folder = platformdirs.user_cache_path("detect", appauthor=False) / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        log.info("Compiled programs will not be kept: %s.", error)
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", COMPILATION_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def forget_programs() -> None:
    """Frees the compiled programs in memory, which JAX would keep after their run has ended.

    On a CPU each holds thousands of memory mappings, and Linux allows a process only 65,530.
    """
    jax.clear_caches()


def local_positions(
    batch_size: int, micro_batches: int = 1
) -> Int[np.ndarray, "devices micro_batches examples"]:
    """This host's positions in a global batch laid out as (micro-batch, device, example)."""
    devices = jax.device_count()
    parts = devices * micro_batches
    if spare := batch_size % parts:
        sharers = f"{devices} devices" + f" in {micro_batches} micro-batches" * (micro_batches > 1)
        fitting = [size for size in (batch_size - spare, batch_size - spare + parts) if size]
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
    """`function` on every device at once. Arguments and results lead with this host's devices.

    `donate` and `static` are positions of arguments. See also `ask_for_determinism`.
    """
    mapped = jax.pmap(
        function, DEVICE_AXIS, donate_argnums=donate, static_broadcasted_argnums=static
    )
    if not deterministic or jax.process_count() > 1:
        return mapped
    options = {DETERMINISM: True}
    return jax.jit(mapped, donate_argnums=donate, static_argnums=static, compiler_options=options)


def ask_for_determinism() -> None:
    """Makes every GPU program deterministic, if no device has been used yet.

    Several hosts need this, since pmap takes no compiler options and there it cannot be wrapped.
    """
    flags, wanted = os.environ.get("XLA_FLAGS", ""), f" --{DETERMINISM}=true"
    os.environ["XLA_FLAGS"] = flags.removesuffix(wanted) + wanted


def compile_ahead(function: Any, *arguments: Any) -> None:
    """Compiles a `parallel` function, so that a later call need not. Any thread may do this.

    Its arrays may be given as `replica_shapes`. pmap takes those in a single process only, so
    several hosts compile at the first call.
    """
    if jax.process_count() == 1:
        function.lower(*arguments).compile()


def replica_shapes(tree: Tree, *leading: int) -> Tree:
    """Stands for arrays with the axes (device, *leading), and then those of the tree's own."""

    def shape(x: Any) -> jax.ShapeDtypeStruct:
        axes = (jax.local_device_count(), *leading, *x.shape)
        dtype = jax.dtypes.canonicalize_dtype(x.dtype)
        return jax.ShapeDtypeStruct(axes, dtype, sharding=_sharding(DEVICE_AXIS))

    return jax.tree.map(shape, tree)


def sum_over_devices(tree: Tree) -> Tree:
    """Inside a `parallel` function, the sum over all hosts' devices."""
    return jax.lax.psum(tree, DEVICE_AXIS)


def either(which: jax.Array, yes: Callable, no: Callable, tree: Tree) -> Tree:
    """Inside a `parallel` function, `yes(tree)` or `no(tree)`.

    A branch lets a CPU update the tree in place. It would make a GPU wait for its host, so
    accelerators compute both and select.
    """
    if is_accelerator():
        return jax.tree.map(functools.partial(jnp.where, which), yes(tree), no(tree))
    return jax.lax.cond(which, yes, no, tree)


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (DEVICE_AXIS,)), PartitionSpec(*axes))


def put(tree: Tree, sharding: Any = None) -> Tree:
    """`jax.device_put`, which on a CPU is waited for.

    A call that had to wait for its input would move to another thread: see `allocator`.
    """
    placed = jax.device_put(tree, sharding)
    return placed if is_accelerator() else jax.block_until_ready(placed)


def shard(tree: Tree) -> Tree:
    """Sends each slice along the leading axis to its device."""
    return put(tree, _sharding(DEVICE_AXIS))


def replicate(tree: Tree) -> Tree:
    """A copy on each device, in the form that `parallel` functions take and return."""
    count = jax.local_device_count()
    return shard(jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), tree))


def first_replica(tree: Tree) -> Tree:
    """One copy of replicated arrays, on the host. It outlives their donation."""
    shards = jax.device_get(jax.tree.map(lambda x: x.addressable_data(0), tree))
    return jax.tree.map(lambda x: np.array(x[0]), shards)


def gather(tree: Tree) -> Tree:
    """Results with axes (device, example) from all hosts, as one axis on the host."""
    local = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.device_get(tree))
    return (
        multihost_utils.process_allgather(local, tiled=True) if jax.process_count() > 1 else local
    )


def has_room_for(size: int) -> bool:
    """Whether data of this many bytes may stay on each device. Several hosts always stream."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    room = DATA_SHARE_OF_MEMORY * limit if limit else DATA_BYTES_ON_CPU
    return jax.process_count() == 1 and size <= room


def resident(table: np.ndarray) -> Callable[[np.ndarray], jax.Array]:
    """Keeps `table` on every device, and returns rows -> table[rows], sharded as by `shard`."""
    take = jax.jit(lambda table, rows: table[rows], out_shardings=_sharding(DEVICE_AXIS))
    return functools.partial(take, jax.device_put(table, _sharding()))
