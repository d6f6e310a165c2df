"""Checks every image of a source before training, and reads its size."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from detect.common.concurrency import CORES, prefetch_map
from detect.common.gcs import TRANSFERS
from detect.common.progress import track
from detect.data.images import Header, read_header
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import RawImage
from detect.data.streaming import RemoteImage, threads_for
from detect.errors import UserError

UNKNOWN_SIZE = (512, 512)
"""It stands in for that of an image with only a label. The loader measures those as it goes."""
_CHUNK_SIZE = 256
_FAST_SECONDS = 200e-6  # Per image. Below this, the time goes to Python rather than to I/O.


def assume_headers(raw_images: list[RawImage], findings: Findings) -> None:
    """Gives images on a bucket their stated sizes, unread.

    Where boxes need a size and none is stated, the image's first bytes are fetched.
    """

    def assume(raw: RawImage) -> None:
        image = raw.image
        assert isinstance(image, RemoteImage)
        image.is_unchecked, image.assumed_size = True, raw.size
        if raw.size:
            raw.header = Header(raw.size)
        elif raw.label:
            raw.header = Header(UNKNOWN_SIZE)
        elif header := image.peek_header():
            raw.header, image.assumed_size = header, header.upright_size

    remote = [raw for raw in raw_images if isinstance(raw.image, RemoteImage)]
    slow = [raw for raw in remote if not (raw.size or raw.label)]
    list(
        track(
            prefetch_map(assume, slow, workers=TRANSFERS, depth=TRANSFERS), "Measuring", len(slow)
        )
    )
    for raw in remote:
        if raw.size or raw.label:
            assume(raw)
    if remote:
        findings.add("unchecked", remote[0].image, len(remote))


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
    threads = max(threads_for([raw.image for raw in raw_images]), CORES + 4)
    with ThreadPoolExecutor(threads) as pool:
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
