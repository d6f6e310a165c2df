"""Coordinates several processes as one run. With a single process, everything here is a plain call.

Every function must be called by all hosts, in the same order.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from detect.common.progress import log
from detect.engine.devices import DETERMINISM
from detect.errors import Unavailable, UserError
from detect.structures import Tree

VARIABLE = "DETECT_DISTRIBUTED"
SECONDS_TO_MISS_A_HOST = 30


def cluster_expected(distributed: bool = False) -> bool:
    """Whether this process is in a cluster, or `joined` would put it in one."""
    return distributed or bool(os.environ.get(VARIABLE)) or jax.distributed.is_initialized()


@contextlib.contextmanager
def joined(distributed: bool = False, *, deterministic: bool = False) -> Iterator[None]:
    """Runs the block in a cluster, if `distributed` or the environment asks for one.

    `DETECT_DISTRIBUTED` is "auto", one of JAX's detection methods such as "slurm", or
    HOST:PORT/INDEX/COUNT to name the coordinator and this process's place. A process cannot leave
    a cluster again. Within the block only the first host logs progress, and after it JAX's
    compiled functions are dropped.
    """
    if not cluster_expected(distributed):
        yield
        return
    flags, level = os.environ.get("XLA_FLAGS"), log.level
    try:
        if deterministic:  # XLA reads its flags once, when a device is first used.
            os.environ["XLA_FLAGS"] = f"{flags or ''} --{DETERMINISM}=true"
        if not jax.distributed.is_initialized():
            _initialize(os.environ.get(VARIABLE) or "auto")
        if not is_leader():
            log.setLevel("WARNING")
        yield
    finally:
        jax.clear_caches()  # Nothing else frees the programs of a pmap over several hosts.
        log.setLevel(level)
        os.environ.pop("XLA_FLAGS", None)
        if flags is not None:
            os.environ["XLA_FLAGS"] = flags


def _initialize(method: str) -> None:
    options: dict[str, Any] = {"cluster_detection_method": None if method == "auto" else method}
    if explicit := re.fullmatch(r"(.+:\d+)/(\d+)/(\d+)", method):
        address, index, count = explicit.groups()
        options = {"coordinator_address": address, "coordinator_bind_address": address}
        options |= {"process_id": int(index), "num_processes": int(count)}
        options |= {"cluster_detection_method": "deactivate"}
    # Otherwise JAX swallows a SIGTERM that comes before the loop listens for it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=SECONDS_TO_MISS_A_HOST, **options)
    except ValueError as error:
        raise UserError(
            f"No cluster was found ({error}) Start it on every host of a TPU pod or under srun, or "
            f"set {VARIABLE}=HOST:PORT/INDEX/COUNT."
        ) from error


def is_leader() -> bool:
    """Whether this is the one host that writes."""
    return jax.process_index() == 0


def share[T](value: T) -> list[T]:
    """Returns every host's JSON value, in the hosts' order."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    length = multihost_utils.process_allgather(np.int32(len(text))).max()
    rows = multihost_utils.process_allgather(np.frombuffer(text.ljust(length), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Runs a block of local work, and raises on all hosts a user error that any one meets."""
    try:
        yield
    except (UserError, OSError, Unavailable) as error:
        share([str(error), isinstance(error, Unavailable)])
        raise
    failures: list[Any] = share(None)
    for index, failure in enumerate(failures):
        if failure:
            message, may_pass = failure
            raise (Unavailable if may_pass else UserError)(f"On host {index}: {message}")


def from_leader[T](function: Callable[[], T]) -> T:
    """Calls a function on the leader only, and returns its JSON value on every host."""
    with together():
        value: Any = function() if is_leader() else None
    return share(value)[0]


def arrays_from_leader(tree: Tree) -> Tree:
    """Broadcasts the leader's arrays, bit for bit. The other hosts need give only their shapes."""
    if jax.process_count() == 1:
        return tree
    own = tree if is_leader() else jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), tree)
    # The broadcast is a sum, which as floats would turn -0 into 0.
    bits = jax.tree.map(lambda x: np.asarray(x).view(f"u{x.dtype.itemsize}"), own)
    received = multihost_utils.broadcast_one_to_all(bits)
    return jax.tree.map(
        lambda new, old: np.asarray(new, f"u{old.dtype.itemsize}").view(old.dtype), received, own
    )


def require_agreement(values: Mapping[str, Any]) -> None:
    """Refuses to go on unless all hosts have the same JSON values."""
    first, *others = share(dict(values))
    for index, theirs in enumerate(others, 1):
        for key in sorted(first.keys() | theirs.keys()):
            if first.get(key) != theirs.get(key):
                raise UserError(
                    f"The hosts disagree on {key}: host 0 has {first.get(key)!s:.200}, and host "
                    f"{index} has {theirs.get(key)!s:.200}. Run one command on one copy of the "
                    "code and data."
                )
