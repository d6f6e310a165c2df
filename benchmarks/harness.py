"""What every benchmark needs: fresh processes, a deadline, a stopwatch and a row for its result.

The first process touches no device, so that each measurement has the device to itself.
"""

import contextlib
import dataclasses
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

THROUGHPUT = "images/s"
"""The one unit in which more is better."""


class Row(NamedTuple):
    """One benchmark's result. A figure is a number, or else the reason why there is none."""

    work: str
    unit: str
    ours: float | str
    peer: str = ""
    theirs: float | str = ""
    share: float | None = None  # The fraction of the hardware's limit that it reaches.


class Unmeasured(Exception):
    """A measurement failed or ran out of time. The others go on."""


@dataclasses.dataclass
class Bench:
    """One run of the benchmarks."""

    scratch: Path
    deadline: float  # On the clock of `time.monotonic`.
    tree: Path | None = None
    data: Path | None = None
    fast: bool = False  # Whether there is an accelerator.
    half: bool = False  # Whether bfloat16 is faster, so that both sides use it.
    limit: float = 1.0  # Floating-point operations a second in a large matrix product.

    def pick(self, on_accelerator, on_cpu):
        return on_accelerator if self.fast else on_cpu

    def seconds_left(self):
        if (left := self.deadline - time.monotonic()) <= 0:
            raise Unmeasured("out of time")
        return min(left, 1e5)

    def fresh(self, function, *arguments, **options):
        """Calls the function in a new process, and returns its result."""
        left = self.seconds_left()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                return pool.apply_async(function, arguments, options).get(left)
            except multiprocessing.TimeoutError:
                raise Unmeasured("out of time") from None
            except Exception as error:
                raise Unmeasured(f"{type(error).__name__}: {error!s:.80}") from error

    def detect(self, *words, cold=False):
        """Runs a command. Returns its duration in seconds, and its messages with their times."""
        command, start = [sys.executable, "-m", "detect", *map(str, words)], time.perf_counter()
        empty = {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=self.scratch)} if cold else {}
        watchdog = threading.Timer(self.seconds_left(), lambda: process.kill())
        with subprocess.Popen(
            command,
            cwd=Path(__file__).parent,
            env=os.environ | empty,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            watchdog.start()
            messages = [(time.perf_counter() - start, line.strip()) for line in process.stderr]
        watchdog.cancel()
        if process.returncode:
            self.seconds_left()
            last = messages[-1][1] if messages else ""
            raise Unmeasured(f"status {process.returncode}: {last:.80}")
        return time.perf_counter() - start, messages


def attempt(function, *arguments, **options):
    """Returns the function's result, or the reason why there is none."""
    try:
        return function(*arguments, **options)
    except Unmeasured as reason:
        return " ".join(str(reason).split())


def part(result, name):
    """Returns one figure of a dictionary from `attempt`, or the reason why there is none."""
    return result if isinstance(result, str) else result[name]


def seconds_for(call, at_least=1.0, repeats=3):
    """Returns the median time of a call that waits for its work, after two warm-up calls."""
    call(), call()
    times = []
    while len(times) < repeats or sum(times) < at_least:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if len(times) == 2000:
            break
    return statistics.median(times)


def peak_bytes():
    """Returns the peak memory of this process."""
    with contextlib.suppress(ImportError):  # Windows has no such module.
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    import psutil

    return psutil.Process().memory_info().peak_wset
