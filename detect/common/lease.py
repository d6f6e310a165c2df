"""A lock on a bucket's folder, which lapses when its holder dies."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator

from detect.common import gcs
from detect.common.progress import log
from detect.errors import Unavailable, UserError

LEASE_FILE = ".lease"
SECONDS_BETWEEN_RENEWALS = 10.0
RENEWALS_MISSED = 3
"""A lease that stays the same for this many periods is that of a run that was killed."""


class Lease:
    """An object that names its holder. Each write of it states the version that it replaces."""

    def __init__(self, folder: str) -> None:
        self._folder, self._url = folder, f"{folder}/{LEASE_FILE}"
        self._token = secrets.token_hex(8)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Takes the lease, and renews it on a thread that does nothing else."""
        self._acquire()
        try:
            with repeating(self._renew):
                yield
        except Unavailable:
            raise  # It cannot be given back either.
        except BaseException:
            self._release()
            raise
        self._release()

    def require(self) -> int:
        """Refuses to go on if another run has taken over. Returns the lease's generation."""
        holder, generation = self._read()
        if holder != self._token:
            raise UserError(f"Another run has taken over {self._folder}, so this one stops.")
        return generation

    def _acquire(self) -> None:
        # Watching for a change needs no agreement between machines' clocks. An outage, in which
        # the holder cannot renew either, counts as one look.
        seen = self._read()[1]
        if seen:
            log.info("%s has a lease. Waiting to see whether its run is alive.", self._folder)
        unchanged = 0
        while seen and unchanged < 10 * RENEWALS_MISSED:
            began = time.monotonic()
            time.sleep(SECONDS_BETWEEN_RENEWALS / 10)
            if (now := self._read()[1]) != seen:
                seen = seen if now else 0
                break
            was_down = time.monotonic() - began > SECONDS_BETWEEN_RENEWALS
            unchanged = 0 if was_down else unchanged + 1
        self._write(seen)
        if self._read()[0] != self._token:
            raise UserError(
                f"Another run is writing to {self._folder}. Give this one its own workdir."
            )

    def _renew(self) -> None:
        self._write(self.require())

    def _release(self) -> None:
        if self._read()[0] == self._token:
            gcs.BucketPath(self._url).unlink()

    def _write(self, generation: int) -> None:
        gcs.upload(
            self._url, secrets.token_hex(8).encode(), replacing=generation, holder=self._token
        )

    def _read(self) -> tuple[str | None, int]:
        info = gcs.describe(self._url) or {}
        return info.get("metadata", {}).get("holder"), int(info.get("generation", 0))


@contextlib.contextmanager
def repeating(action: Callable[[], None]) -> Iterator[None]:
    """Calls a function at each period of renewal, on a thread of its own."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(SECONDS_BETWEEN_RENEWALS):
            # The next checkpoint meets the same error, and stops the run.
            with contextlib.suppress(UserError, Unavailable, OSError):
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(SECONDS_BETWEEN_RENEWALS)
