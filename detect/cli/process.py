"""Settings that belong to the whole process. The commands make them, and library calls never do.

A script that owns its process can be as fast as the commands:

    with detect.cli.process.tuned():
        detect.train(...)
"""

import contextlib
import ctypes
import gc
import importlib
import io
import os
import platform
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from detect.common import components
from detect.common.progress import StderrHandler, log

COMPILATION_CACHE_BYTES = 2 * 2**30

# The numbers of `mallopt`'s parameters, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_MALLOC_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
_MALLOC_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}
"""The values that glibc settles on by itself in a process that frees large blocks."""


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Sets up what every command needs: its output, its log and imports from the current folder."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack a class's letters.
    handler, propagated = StderrHandler(), log.propagate
    log.addHandler(handler)
    log.propagate = False
    try:
        with components.importing_from(Path.cwd()):
            yield
    finally:
        log.removeHandler(handler)
        log.propagate = propagated


def print_result(text: str) -> None:
    """Writes to standard output in one piece, since a cluster's hosts may share that file."""
    try:
        sys.stdout.write(text + "\n")
        sys.stdout.flush()
    except OSError:
        # Python would try again as it exits, and end with a status of its own.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def import_quickly(name: str) -> ModuleType:
    """Imports a module without garbage collection, which would only scan objects that last."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]


@contextlib.contextmanager
def tuned(*, distributed: bool = False) -> Iterator[None]:
    """Caches compiled programs on disk and, on one host's CPU under glibc, keeps freed memory.

    XLA allocates a step's working memory at each call, and glibc returns large blocks to the
    system when they are freed. The page faults that follow take an eighth of a training step, and
    up to a third of a prediction. Enter this before JAX first computes. Its JAX options stay set.
    """
    import jax

    from detect.engine import hosts

    # Only a cluster's first host would fill its cache. On a restart it would then skip compiling,
    # while GPU hosts with other disks waited for its share of the autotuning.
    if not (in_cluster := hosts.cluster_expected(distributed)):
        _cache_compilations()
    if platform.libc_ver()[0] != "glibc" or in_cluster:
        yield
        return
    # Only the main thread's heap can keep large blocks, so JAX must compute on that thread.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    with _keeping_freed_memory() if jax.default_backend() == "cpu" else contextlib.nullcontext():
        yield


def tuned_for(model: str) -> contextlib.AbstractContextManager[None]:
    """Is `tuned`, unless the model is an exported file, which needs no JAX."""
    from detect.inference.onnx_runtime import is_onnx

    return contextlib.nullcontext() if is_onnx(model) else tuned()


def _cache_compilations() -> None:
    """Keeps compiled programs between runs, unless JAX has been given a cache already.

    Whoever can write to the cache can run code in this process, so only its owner may enter it.
    """
    import jax
    import platformdirs

    if jax.config.jax_compilation_cache_dir:
        return
    folder = platformdirs.user_cache_path("detect", appauthor=False) / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        log.info("Compiled programs will not be kept: %s.", error)
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    _prune(folder)
    show = warnings.showwarning

    def drop_damaged_entry(message: Warning | str, *args: Any, **options: Any) -> None:
        # JAX never replaces an entry that a kill has cut short, and only warns at every reading.
        if damaged := re.match(r"Error reading persistent .*? for '(\w+)'", str(message)):
            for entry in folder.glob(f"{damaged[1]}-*"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *args, **options)

    warnings.showwarning = drop_damaged_entry


def _prune(folder: Path) -> None:
    """Deletes the entries that were used longest ago, down to the cache's limit.

    JAX has its own limit, but with it one entry that a kill left incomplete fails all later writes.
    """
    with contextlib.suppress(OSError):  # Another process may be pruning too.
        entries = {entry: entry.stat() for entry in folder.iterdir()}
        excess = sum(status.st_size for status in entries.values()) - COMPILATION_CACHE_BYTES
        for entry in sorted(entries, key=lambda entry: entries[entry].st_atime):
            if excess <= 0:
                break
            entry.unlink()
            excess -= entries[entry].st_size


@contextlib.contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    libc = ctypes.CDLL(None)
    for setting in _MALLOC_KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _MALLOC_USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)
