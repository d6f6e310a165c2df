"""Runs host work on threads, ahead of the device."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

CORES = min(os.cpu_count() or 1, 32)


def prefetch_map[T, R](
    function: Callable[[T], R], items: Iterable[T], *, workers: int = CORES, depth: int = 2 * CORES
) -> Generator[R]:
    """Like `map`, on a thread pool that works at most `depth` items ahead of the consumer."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
