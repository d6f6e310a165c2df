"""Progress of long work: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

log = logging.getLogger("detect")

SECONDS_BETWEEN_LINES = 15.0


def track(
    items: Iterable[T], doing: str, total: int, *, done: int = 0, lines: bool = True
) -> Iterator[T]:
    """Yields `items` and shows how far they have come. Quick work shows nothing.

    Work that logs its own lines can turn off `lines`, and gets the bar alone.
    """
    if sys.stderr.isatty():
        yield from tqdm(items, doing, total, leave=False, initial=done, delay=1, dynamic_ncols=True)
        return
    shown = time.monotonic()
    for count, item in enumerate(items, done + 1):
        yield item
        if lines and time.monotonic() - shown > SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %d", doing, count, total)
            shown = time.monotonic()


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


# Messages go to standard error. `logging.getLogger("detect").setLevel(...)` quietens them.
log.addHandler(_AboveTheBar())
log.setLevel(log.level or logging.INFO)
log.propagate = False
