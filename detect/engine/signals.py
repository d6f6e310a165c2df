"""Reasons to save that come from outside the plan: signals, and the clock."""

import contextlib
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from detect.common.progress import log
from detect.engine import devices, hosts
from detect.errors import Stopped

STEPS_TO_AGREE = 3
"""Hosts read a vote this many steps after casting it, so that no step waits for one."""

_unanswered = threading.Event()
"""Set by a SIGTERM that came as a run was ending anyway."""


class Requests(NamedTuple):
    """What has been asked for."""

    terminate: bool = False  # SIGTERM
    interrupt: bool = False  # Ctrl-C
    save: bool = False  # The clock


class SignalListener:
    """Collects requests, and gives all hosts the same ones at the same step."""

    def __init__(self, seconds_between_saves: float) -> None:
        self._period, self._saved_at = seconds_between_saves, time.monotonic()
        self._signals: set[int] = set()
        self._votes: deque[Any] = deque()
        self._count = devices.parallel(devices.sum_over_devices)

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turns SIGTERM and Ctrl-C into requests. A second Ctrl-C interrupts at once."""
        # Python lets only the main thread handle signals.
        on_main_thread = threading.current_thread() is threading.main_thread()
        caught = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        before = {number: signal.signal(number, self._note) for number in caught}
        try:
            yield
        except Stopped:
            self._signals.clear()
            raise
        finally:
            if signal.SIGTERM in self._signals:
                _unanswered.set()
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def poll(self) -> Requests:
        """Returns the requests that all hosts now act on. Each host calls this once a step."""
        overdue = 0 < self._period < time.monotonic() - self._saved_at
        own = Requests(signal.SIGTERM in self._signals, signal.SIGINT in self._signals, overdue)
        if jax.process_count() == 1:
            return own
        self._votes.append(self._count(devices.replicate(np.array(own, np.int32))))
        if len(self._votes) <= STEPS_TO_AGREE:
            return Requests()
        agreed = Requests(*map(bool, devices.first_replica(self._votes.popleft())))
        if agreed.save:  # Later votes ask for the same save. A signal is voted for again.
            self._votes.clear()
        return agreed

    def saved(self) -> None:
        """Starts the clock again."""
        self._saved_at = time.monotonic()

    def _note(self, number: int, _: Any) -> None:
        if number == signal.SIGINT and number in self._signals:
            raise KeyboardInterrupt
        self._signals.add(number)


def stop_if_terminated() -> None:
    """Keeps a further run from starting in a cluster that has been told to end."""
    if any(hosts.share(_unanswered.is_set())):
        _unanswered.clear()
        log.info("Stopped before this run. The same command resumes it.")
        raise Stopped(0, interrupted=False)
