"""What a process must settle before JAX first computes."""

from detect.engine import allocator, devices, hosts


def start(*, distributed: bool = False, deterministic: bool = False) -> None:
    """Joins the cluster, if there is one, and sets JAX's options. It is safe to repeat."""
    if deterministic:
        devices.ask_for_determinism()
    hosts.join(distributed)
    allocator.compute_on_the_calling_thread()
    devices.cache_compilations()
