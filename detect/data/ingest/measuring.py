"""Checking every image of a source before training, and learning its size."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from detect.common.progress import track
from detect.data.images import Header, measure
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import RawImage
from detect.errors import UserError

_CHUNK = 256
_QUICK = 200e-6  # Seconds an image. Below this, the time goes to Python and not to waiting.


def measure_images(
    entries: list[RawImage], findings: Findings, *, pixels: bool, skip_unreadable: bool
) -> list[RawImage]:
    """The entries that can be used, each with its header. Without `pixels`, a stated size does."""
    results = track(_measure_all(entries), "Checking images", len(entries))
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, Header):
            entry.header = result
        elif entry.size and not pixels:
            entry.header = Header(entry.size)
        elif skip_unreadable:
            findings.add("unreadable_picture", entry.image)
        else:
            findings.refuse(f"{result} Replace it, or pass --config.data.skip_unreadable=True.")
    return [entry for entry in entries if entry.header]


def _measure_all(entries: list[RawImage]) -> Iterator[Header | UserError | None]:
    """Threads hide a slow disk and share out decoding, but halve the speed on cached JPEGs.

    So each chunk goes to them only if its first few images are slow.
    """
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(entries), _CHUNK):
            began = time.perf_counter()
            first = [_try_measure(entry) for entry in entries[start : start + 8]]
            quick = time.perf_counter() - began < _QUICK * len(first)
            rest = entries[start + len(first) : start + _CHUNK]
            yield from first
            yield from map(_try_measure, rest) if quick else pool.map(_try_measure, rest)


def _try_measure(entry: RawImage) -> Header | UserError | None:
    if entry.header or not entry.image:
        return entry.header
    try:
        return measure(entry.image)
    except UserError as error:
        return error
