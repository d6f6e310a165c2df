"""Checks every image of a source before training, and reads its size."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from detect.common.progress import track
from detect.data.images import Header, read_header
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import RawImage
from detect.errors import UserError

_CHUNK_SIZE = 256
_FAST_SECONDS = 200e-6  # Per image. Below this, the time goes to Python rather than to I/O.


def measure_images(
    raw_images: list[RawImage], findings: Findings, *, pixels: bool, skip_unreadable: bool
) -> list[RawImage]:
    """Reads headers and returns the usable records. Without `pixels`, a stated size suffices."""
    results = track(_measure_all(raw_images), "Checking images", len(raw_images))
    for raw, result in zip(raw_images, results, strict=True):
        if isinstance(result, Header):
            raw.header = result
        elif raw.size and not pixels:
            raw.header = Header(raw.size)
        elif skip_unreadable:
            findings.add("unreadable_picture", raw.image)
        else:
            findings.refuse(f"{result} Replace it, or pass --config.data.skip_unreadable=True.")
    return [raw for raw in raw_images if raw.header]


def _measure_all(raw_images: list[RawImage]) -> Iterator[Header | UserError | None]:
    """Reads headers in chunks, using threads only if a chunk's first few images are slow.

    Threads hide a slow disk and parallelise decoding, but halve the speed on cached JPEGs.
    """
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(raw_images), _CHUNK_SIZE):
            began = time.perf_counter()
            first = [_try_measure(raw) for raw in raw_images[start : start + 8]]
            fast = time.perf_counter() - began < _FAST_SECONDS * len(first)
            rest = raw_images[start + len(first) : start + _CHUNK_SIZE]
            yield from first
            yield from map(_try_measure, rest) if fast else pool.map(_try_measure, rest)


def _try_measure(raw: RawImage) -> Header | UserError | None:
    if raw.header or not raw.image:
        return raw.header
    try:
        return read_header(raw.image)
    except UserError as error:
        return error
