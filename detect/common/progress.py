"""The package's log, and the progress of long work: a bar on a terminal, or else plain lines."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm

log = logging.getLogger("detect")
log.setLevel(log.level or logging.INFO)

SECONDS_BETWEEN_LINES = 15.0


def track[T](
    items: Iterable[T], description: str, total: int, *, done: int = 0, lines: bool = True
) -> Iterator[T]:
    """Yields `items` and shows their progress. Quick work shows nothing.

    Work that logs its own lines can turn off `lines`, and gets the bar alone.
    """
    if sys.stderr.isatty():
        yield from tqdm(
            items, description, total, leave=False, initial=done, delay=1, dynamic_ncols=True
        )
        return
    shown = time.monotonic()
    for count, item in enumerate(items, done + 1):
        yield item
        if lines and time.monotonic() - shown > SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %d", description, count, total)
            shown = time.monotonic()


class StderrHandler(logging.Handler):
    """Writes messages to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Shows messages for the length of the block, unless the program has set up logging itself.

    The handler goes on the root logger, where Orbax would otherwise install a lasting one.
    """
    root, handler = logging.getLogger(), StderrHandler()
    if not root.handlers:
        root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
