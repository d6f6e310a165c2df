"""Rewrites, in memory, the slightly damaged JPEG and PNG files that viewers still show."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from PIL import ExifTags, Image

DECODER_ERRORS = (
    *(OSError, EOFError, SyntaxError, ValueError, TypeError),
    *(LookupError, RuntimeError, struct.error),
)
"""What Pillow and its plug-ins raise on damaged files."""

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"\0\0\0\0IEND\xaeB`\x82"

# A JPEG may lack this share of its compressed pixels or, if it is small, this many bytes.
_MAX_LOST_SHARE = 0.02
_MAX_LOST_BYTES = 64

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # Restart markers are part of a scan.
_SCAN = b"\xff\xda"
_EXIF = re.compile(rb"\xff\xe1..Exif\0", re.DOTALL)
# JFIF's and Adobe's segments name the colour space, and XMP can hold the orientation.
_NEEDLESS = re.compile(rb"\xff[\xe0-\xef]..(?!JFIF\0.{9}|Adobe.{7}|http:)", re.DOTALL)
_LOST = "it is cut short, and part of the image is missing"


class Salvaged(NamedTuple):
    """A well-formed file, and whether the original lacked its end."""

    data: bytes
    is_truncated: bool = False


def ends_properly(file: IO[bytes]) -> bool:
    """Tells whether a JPEG or PNG ends in its end marker. Any other format counts as doing so."""
    start = file.read(len(_PNG_END))
    for signature, end in ((_JPEG_START, _JPEG_END), (_PNG_START, _PNG_END)):
        if start.startswith(signature) and len(start) >= len(end):
            file.seek(-len(end), io.SEEK_END)
            return file.read() == end
    return True


def salvage(data: bytes) -> Salvaged:
    """Drops metadata that the pixels do not need, and restores a missing end.

    Other formats pass through. If a real part of a JPEG is missing, it raises `OSError`.
    """
    if data.startswith(_JPEG_START):
        return _salvage_jpeg(data)
    if data.startswith(_PNG_START):
        return _salvage_png(data)
    return Salvaged(data)


def _salvage_jpeg(data: bytes) -> Salvaged:
    segments = [_needed_part(segment) for segment in _jpeg_segments(data)]
    data = b"".join([_JPEG_START, *segments])
    if segments[-1:] == [_JPEG_END]:
        return Salvaged(data)
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    # A broken download can end in zeros. So can a blank image, but in under a byte for each block.
    if len(data) - len(data.rstrip(b"\0")) > image.width * image.height / 64 + _MAX_LOST_BYTES:
        return _salvage_jpeg(data.rstrip(b"\0"))
    scans = [segment for segment in segments if segment.startswith(_SCAN)]
    data = data.rstrip(b"\xff")
    if not _has_all_detail(scans, len(image.getbands())):
        raise OSError(_LOST)
    if len(scans) == 1 and not _reaches_last_rows(data, scans[0]):
        raise OSError(_LOST)
    return Salvaged(data + _JPEG_END, is_truncated=True)


def _jpeg_segments(data: bytes) -> Iterator[bytes]:
    """Yields each whole segment up to the end marker. A scan's includes its compressed pixels."""
    marker = _MARKER.search(data)
    while marker and marker[0] != _JPEG_END:
        start = marker.start()
        end = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        if end > len(data):
            return
        following = _MARKER.search(data, end)
        if marker[0] == _SCAN:
            end = following.start() if following else len(data)
        yield data[start:end]
        marker = following
    if marker:
        yield _JPEG_END


def _needed_part(segment: bytes) -> bytes:
    """Cuts EXIF down to the orientation, and metadata that changes no pixel down to nothing."""
    if _EXIF.match(segment):
        with suppress(*DECODER_ERRORS):
            given, kept = Image.Exif(), Image.Exif()
            given.load(segment[4:])
            kept[ExifTags.Base.Orientation] = given[ExifTags.Base.Orientation]
            content = kept.tobytes()
            return segment[:2] + (len(content) + 2).to_bytes(2) + content
    return b"" if _NEEDLESS.match(segment) else segment


def _has_all_detail(scans: list[bytes], channels: int) -> bool:
    """Tells whether the scans give each channel's 64 frequencies, but for their lowest bit.

    A progressive JPEG covers the whole image in every scan, so its end holds detail and not rows.
    """
    given: set[tuple[int, int]] = set()
    for number, scan in enumerate(scans, 1):
        header = scan[4 : 2 + int.from_bytes(scan[2:4])]
        first, last, bits = header[-3:]
        lowest_bit = bits & 0xF
        if lowest_bit == 0 or (lowest_bit == 1 and number < len(scans)):
            given |= {(id_, n) for id_ in header[1:-3:2] for n in range(first, last + 1)}
    return len(given) >= 64 * channels


def _reaches_last_rows(data: bytes, scan: bytes) -> bool:
    """Tells whether a scan lacks only a few bytes, by decoding it with its last few repeated."""
    count = min(max(int(_MAX_LOST_SHARE * len(scan)), _MAX_LOST_BYTES), len(scan) // 3)
    look_ahead = bytes(8)
    try:
        Image.open(io.BytesIO(data + scan[-count:].rstrip(b"\xff") + look_ahead)).load()
    except OSError:
        return False
    return True


def _salvage_png(data: bytes) -> Salvaged:
    chunks, start = [_PNG_START], len(_PNG_START)
    while start + 8 <= len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        kind, content = data[start + 4 : start + 8], data[start + 8 : end - 4]
        if kind == b"IEND" and end <= len(data):
            return Salvaged(b"".join([*chunks, _PNG_END]))
        chunk = len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)
        is_intact = chunk == data[start:end]
        if kind in (b"IHDR", b"PLTE", b"IDAT"):
            if not is_intact and end <= len(data):
                raise OSError("its PNG data is damaged")
            chunks.append(chunk)
        elif kind == b"eXIf" and is_intact:
            chunks.append(chunk)
        start = end
    return Salvaged(b"".join(chunks), is_truncated=True)  # Decoding shows if any rows are missing.
