"""Decodes images to upright 8-bit RGB, and reads their sizes without decoding them."""

import functools
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from detect.data.names import is_image
from detect.data.parsing import walk
from detect.data.salvage import DECODER_ERRORS, ends_properly, salvage
from detect.errors import UserError

# Pillow knows more formats, and opens some of them by running another program.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_HEIC_START = re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1)", re.DOTALL)
_JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}
_NEARLY_BLACK = 16  # 12-bit data stored in 16 bits stays below this.


class Orientation(NamedTuple):
    """An EXIF orientation, as the steps that make stored pixels upright: transpose, then mirror."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False


_EXIF_ORIENTATIONS = {
    2: Orientation(False, True, False),
    3: Orientation(False, True, True),
    4: Orientation(False, False, True),
    5: Orientation(True, False, False),
    6: Orientation(True, True, False),
    7: Orientation(True, True, True),
    8: Orientation(True, False, True),
}


class ImageBytes(NamedTuple):
    """An encoded image in memory, with the name that messages give it."""

    name: str
    content: bytes

    def read_bytes(self) -> bytes:
        return self.content

    def __str__(self) -> str:
        return self.name


class Header(NamedTuple):
    """An image's size, orientation and bit depth."""

    stored_size: tuple[int, int]  # height, width
    orientation: Orientation = Orientation()
    is_16_bit: bool = False
    dark: bool = False  # 16-bit, and nearly black in 8 bits
    is_truncated: bool = False  # The file lacks its end, and no real part of the image.

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation.transpose else self.stored_size


def find_images(folder: str | Path) -> list[Path]:
    """Returns the images under `folder`, at any depth, sorted."""
    return [path for path in walk(Path(folder)) if is_image(path)]


def decode(source: Any, *, longest: int | None = None) -> np.ndarray:
    """Decodes an image to upright RGB, uint8 of shape (height, width, 3).

    `source` is a path, encoded bytes, anything with `read_bytes`, a PIL image or an array.
    Alpha is dropped, and 16-bit values keep their upper 8 bits. With `longest`, a JPEG may be
    decoded at 1/2, 1/4 or 1/8 of its size, provided that its long side stays at least `longest`.
    """
    if isinstance(source, Image.Image):
        with _decoding_errors(source):
            return _from_pillow(source)
    if not isinstance(source, str | os.PathLike | bytes) and not hasattr(source, "read_bytes"):
        return _from_array(np.asarray(source))
    return _read(source, functools.partial(_read_pixels, longest=longest))


def read_header(source: Any) -> Header:
    """Reads the header of a file or of encoded bytes, and refuses an image with a part missing.

    Decoding is skipped for a JPEG with its end marker and for a PNG with valid checksums.
    """
    return _read(source, _read_header)


def in_memory(source: Any) -> ImageBytes:
    """Reads anything with `read_bytes`, and names it in any error."""
    with _decoding_errors(source):
        return ImageBytes(str(source), source.read_bytes())


def peek_header(start: bytes) -> Header | None:
    """Reads the size and the orientation from an image's first bytes, if they hold them."""
    with suppress(*DECODER_ERRORS, Image.DecompressionBombError):
        image = _identify(io.BytesIO(start))
        return Header((image.height, image.width), _orientation(image))
    return None


def _read[T](source: Any, reader: Callable[[IO[bytes], bool], T]) -> T:
    """Calls `reader(file, is_truncated)` on the file as it is or, failing that, as salvaged."""
    with _decoding_errors(source), _open(source) as file:
        if ends_properly(file):
            with suppress(*DECODER_ERRORS):
                return reader(file, False)
        file.seek(0)
        data, is_truncated = salvage(file.read())
        return reader(io.BytesIO(data), is_truncated)


def _read_pixels(file: IO[bytes], is_truncated: bool, longest: int | None) -> np.ndarray:
    file.seek(0)
    data = file.read()
    image = _identify(io.BytesIO(data))
    # On a truncated JPEG, OpenCV would print a warning in every epoch.
    if _is_jpeg(image) and image.mode in ("RGB", "L") and not is_truncated:
        return _make_upright(_from_jpeg(data, max(image.size), longest), _orientation(image))
    return _from_pillow(image)


def _read_header(file: IO[bytes], is_truncated: bool) -> Header:
    image = _identify(file)
    header = Header((image.height, image.width), _orientation(image), is_truncated=is_truncated)
    if _is_jpeg(image) and not is_truncated:
        return header
    is_16_bit = image.mode.startswith("I") or bool(re.search(";16[BLN]", str(image.tile)))
    if image.format == "PNG" and not is_16_bit and not is_truncated:
        image.verify()
        return header
    dark = bool(_from_pillow(image).max() < _NEARLY_BLACK)
    return header._replace(is_16_bit=is_16_bit, dark=is_16_bit and dark)


def _open(source: Any) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not hasattr(source, "read_bytes"):
        source = Path(source)
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source.read_bytes())


@functools.cache
def _installed_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _identify(file: IO[bytes]) -> ImageFile.ImageFile:
    try:
        return Image.open(file, formats=_installed_formats())
    except UnidentifiedImageError:
        file.seek(0)
        if _HEIC_START.match(file.read(12)):
            return _open_heic(file)
        raise


def _open_heic(file: IO[bytes]) -> ImageFile.ImageFile:
    """Opens a file with pillow-heif. Registering that plug-in would change Pillow for everyone."""
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise OSError("HEIC needs a plug-in: pip install pillow-heif") from None
    file.seek(0)
    image = HeifImageFile(file)
    if Image.MAX_IMAGE_PIXELS and image.width * image.height > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
    return image


@contextmanager
def _decoding_errors(source: Any) -> Iterator[None]:
    """Converts a decoder's exception into a `UserError` that names the image."""
    try:
        yield
    except Image.DecompressionBombError:
        cause = f"it has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; cut it into tiles"
    except UnidentifiedImageError:
        cause = "it is empty, damaged or in no known format; save it as JPEG or PNG"
    except DECODER_ERRORS as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
    else:
        return
    name = "The given bytes" if isinstance(source, bytes) else source
    raise UserError(f"{name}: not a readable image ({cause}).")


def _is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def _orientation(image: Image.Image) -> Orientation:
    if image.format == "TIFF":  # Pillow applies a TIFF's orientation itself.
        return Orientation()
    try:
        # PNG's own `getexif` decodes the whole image to look for a tag after the pixels.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        return _EXIF_ORIENTATIONS.get(tag, Orientation())
    except DECODER_ERRORS:  # Damaged metadata does not spoil the pixels.
        return Orientation()


def _make_upright(pixels: np.ndarray, orientation: Orientation) -> np.ndarray:
    if orientation.transpose:
        pixels = cv2.transpose(pixels)
    if orientation.mirror_x:
        pixels = cv2.flip(pixels, 1)
    return cv2.flip(pixels, 0) if orientation.mirror_y else pixels


def _from_jpeg(data: bytes, long_side: int, longest: int | None) -> np.ndarray:
    """Decodes to the same pixels as Pillow, but with OpenCV, which copies without the GIL."""
    allowed = (flag for n, flag in _JPEG_REDUCTIONS.items() if longest and long_side >= n * longest)
    reduction = next(allowed, 0) & ~cv2.IMREAD_COLOR_BGR
    flags = reduction | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    if (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
        raise OSError("its JPEG data is damaged")
    return pixels


def _from_pillow(image: Image.Image) -> np.ndarray:
    orientation = _orientation(image)
    if image.mode.startswith("I"):
        pixels = np.asarray(image)
        if pixels.min() < 0 or pixels.max() > 0xFFFF:
            raise UserError("its values do not fit 16 bits; save it with 8 or 16.")
        pixels = pixels.astype(np.uint16)
    elif image.mode in ("RGB", "F"):
        pixels = np.array(image)
    else:
        pixels = np.asarray(image.convert("RGBA"))  # Going straight to RGB warns on alpha.
    return _make_upright(_from_array(pixels), orientation)


def _from_array(pixels: np.ndarray) -> np.ndarray:
    shape = pixels.shape
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        channels_first = len(shape) == 3 and shape[0] <= 4
        advice = " Move the channels last, with transpose(1, 2, 0)." if channels_first else ""
        raise UserError(
            f"An image has shape (height, width) or (height, width, 1 to 4), not {shape}.{advice}"
        )
    pixels = _to_8_bits(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1])
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        return (pixels >> 8).astype(np.uint8)
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind in "fb" and low >= 0 and high <= 1:
        return np.rint(pixels * 255.0).astype(np.uint8)
    if low >= 0 and high <= 255 and (pixels == np.rint(pixels)).all():
        return pixels.astype(np.uint8)
    raise UserError(
        f"The image holds {pixels.dtype} from {low:g} to {high:g}, so its scale is unclear. "
        "Give uint8, or floats from 0 to 1, with no normalisation."
    )
