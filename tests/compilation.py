"""Most tests spend their time tracing and compiling, so the suite makes both cheaper.

XLA's own passes always run. What is spared is LLVM's work on the machine code.
"""

import atexit
import contextlib
import gc
import importlib.metadata
import os
import tempfile
from pathlib import Path

import pytest

UNOPTIMISED = "JAX_DISABLE_MOST_OPTIMIZATIONS"
AS_USERS_DO = {UNOPTIMISED: "False", "XLA_FLAGS": ""}
"""The environment of a process that compiles as it would for a user."""


def make_quick():
    """Sets up this process and its children. JAX must not have been imported yet."""
    gc.set_threshold(50_000)  # Tracing makes many objects, and few are garbage.
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    # All workers share compiled programs with each other, but not with the user's own cache.
    shared = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    atexit.register(shared.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(shared.name, "compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    os.environ[UNOPTIMISED] = "True"
    os.environ["PJRT_NPROC"] = "1"  # The other workers have the other cores.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")  # Far fewer page faults.
    flags = [
        "--xla_cpu_parallel_codegen_split_count=1",
        "--xla_backend_optimization_level=1",  # For `optimised`.
        "--xla_llvm_disable_expensive_passes=true",
    ]
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        flags.append("--xla_cpu_use_fusion_emitters=false")  # Later versions have no such choice.
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])


@contextlib.contextmanager
def optimised():
    """Within this, what this process and its children compile gets LLVM's cheaper optimisations."""
    import jax

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(UNOPTIMISED, "False")
        jax.config.update(UNOPTIMISED.lower(), False)
        try:
            yield
        finally:
            jax.config.update(UNOPTIMISED.lower(), True)


def repeat_first_weights(monkeypatch):
    """A kernel then starts as seven filters, repeated. Unoptimised, drawing all takes seconds."""
    import flax.linen as nn
    import jax.numpy as jnp

    scaled = nn.initializers.variance_scaling

    def repeating(*arguments, **options):
        whole = scaled(*arguments, **options)

        def init(key, shape, dtype=jnp.float32):
            few = whole(key, (*shape[:-1], min(shape[-1], 7)), dtype)  # It has the same fan-in.
            return jnp.tile(few, -(-shape[-1] // 7))[..., : shape[-1]]

        return init

    monkeypatch.setattr(nn.initializers, "variance_scaling", repeating)
