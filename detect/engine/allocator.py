"""Spares a CPU the cost of mapping a step's working memory afresh at every step.

XLA allocates that memory at each call, and glibc returns any large block to the system when it is
freed. The page faults that follow take an eighth of a training step, and up to a third of a
prediction.
"""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import jax

# The numbers of `mallopt`'s parameters, from malloc.h.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4
KEEPING = {MMAP_MAX: 0, TRIM_THRESHOLD: -1}
USUAL = {MMAP_MAX: 65536, MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26}
"""The values that glibc settles on by itself in a process that frees large blocks."""


def _applies() -> bool:
    return platform.libc_ver()[0] == "glibc" and not jax.distributed.is_initialized()


def compute_on_the_calling_thread() -> None:
    """Only the main thread's heap can keep large blocks. This counts until JAX first computes."""
    if _applies():
        jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Within this, freed memory stays with the process. It affects one host's CPU under glibc."""
    compute_on_the_calling_thread()
    if not _applies() or jax.default_backend() != "cpu":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)
