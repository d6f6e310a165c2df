"""Host work that runs ahead of the device."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = min(os.cpu_count() or 1, 32)


def ahead(
    function: Callable[[T], R], items: Iterable[T], *, workers: int = CORES, depth: int = 2 * CORES
) -> Generator[R, None, None]:
    """`map` on a thread pool, in order, holding at most `depth` results that are not yet taken."""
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
