"""Checking every picture of a source before training, and learning its size."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from detect.data.draft import Entry
from detect.data.findings import Findings
from detect.data.images import Header, measure
from detect.errors import UserError
from detect.progress import track

_CHUNK = 256
_QUICK = 200e-6  # Seconds a picture. Below this, the time goes to Python and not to waiting.


def measure_pictures(
    entries: list[Entry], findings: Findings, *, pixels: bool, skip_unreadable: bool
) -> list[Entry]:
    """The entries that can be used, each with its header. Without `pixels`, a stated size does."""
    results = track(_measure_all(entries), "Checking pictures", len(entries))
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, Header):
            entry.header = result
        elif entry.size and not pixels:
            entry.header = Header(entry.size)
        elif skip_unreadable:
            findings.add("unreadable_picture", entry.picture)
        else:
            findings.refuse(f"{result} Replace it, or pass --config.data.skip_unreadable=True.")
    return [entry for entry in entries if entry.header]


def _measure_all(entries: list[Entry]) -> Iterator[Header | UserError | None]:
    """Threads hide a slow disk and share out decoding, but halve the speed on cached JPEGs.

    So each chunk goes to them only if its first few pictures are slow.
    """
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(entries), _CHUNK):
            began = time.perf_counter()
            first = [_try_measure(entry) for entry in entries[start : start + 8]]
            quick = time.perf_counter() - began < _QUICK * len(first)
            rest = entries[start + len(first) : start + _CHUNK]
            yield from first
            yield from map(_try_measure, rest) if quick else pool.map(_try_measure, rest)


def _try_measure(entry: Entry) -> Header | UserError | None:
    if entry.header or not entry.picture:
        return entry.header
    try:
        return measure(entry.picture)
    except UserError as error:
        return error
