"""Images of any ordinary kind as upright 8-bit RGB, and their sizes without decoding them."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from detect.data.names import is_image
from detect.data.parsing import walk
from detect.errors import UserError

# Pillow knows more formats, and opens some of them by running another program.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_JPEG_END = b"\xff\xd9"
_JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}
_NEARLY_BLACK = 16  # Twelve bits stored in sixteen stay below this.


class Turn(NamedTuple):
    """The way from stored pixels to the upright image: first transpose, then mirror."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False


_EXIF_TURNS = {
    2: Turn(False, True, False),
    3: Turn(False, True, True),
    4: Turn(False, False, True),
    5: Turn(True, False, False),
    6: Turn(True, True, False),
    7: Turn(True, True, True),
    8: Turn(True, False, True),
}


class Header(NamedTuple):
    """What is known of an image without keeping its pixels."""

    stored: tuple[int, int]  # height, width
    turn: Turn = Turn()
    deep: bool = False  # 16 bits a channel
    dark: bool = False  # deep, and nearly black in 8 bits

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.turn.transpose else self.stored


def find_images(folder: str | Path) -> list[Path]:
    """The images under `folder`, at any depth, sorted."""
    return [path for path in walk(Path(folder)) if is_image(path)]


def decode(picture: Any, *, longest: int | None = None) -> np.ndarray:
    """An upright RGB picture, uint8 of shape (height, width, 3).

    `picture` is a path, encoded bytes, anything with `read_bytes`, a PIL image or an array.
    Alpha is dropped, and of 16 bits the upper 8 are kept. With `longest`, a JPEG may come back
    at a half, a quarter or an eighth of its size, if its long side is then still that long.
    """
    if isinstance(picture, Image.Image):
        with _explaining(picture):
            return _from_pillow(picture)
    if not isinstance(picture, str | os.PathLike | bytes) and not hasattr(picture, "read_bytes"):
        return _from_array(np.asarray(picture))
    with _explaining(picture):
        with _open(picture) as file:
            data = file.read()
        image = _identify(io.BytesIO(data))
        if _is_jpeg(image) and image.mode in ("RGB", "L") and data.endswith(_JPEG_END):
            return _upright(_from_jpeg(data, max(image.size), longest), _turn(image))
        return _from_pillow(image)


def measure(picture: Any) -> Header:
    """The header of a file or of encoded bytes. A picture that is cut short is refused.

    A JPEG that ends in its end marker is not decoded, nor is a PNG whose checksums hold.
    """
    with _explaining(picture), _open(picture) as file:
        image = _identify(file)
        turn = _turn(image)
        if _is_jpeg(image):
            file.seek(-len(_JPEG_END), os.SEEK_END)
            if file.read() == _JPEG_END:
                return Header((image.height, image.width), turn)
        deep = image.mode.startswith("I") or bool(re.search(";16[BLN]", str(image.tile)))
        if image.format == "PNG" and not deep:
            image.verify()
            return Header((image.height, image.width), turn)
        dark = bool(_from_pillow(image).max() < _NEARLY_BLACK)
        return Header((image.height, image.width), turn, deep, deep and dark)


def _open(image: Any) -> IO[bytes]:
    if isinstance(image, bytes):
        return io.BytesIO(image)
    if not hasattr(image, "read_bytes"):
        image = Path(image)
    return image.open("rb") if isinstance(image, Path) else io.BytesIO(image.read_bytes())


def _identify(file: IO[bytes]) -> ImageFile.ImageFile:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


@contextmanager
def _explaining(image: Any) -> Iterator[None]:
    """Turns whatever a decoder raises into one message that names the image."""
    try:
        yield
    except Image.DecompressionBombError:
        cause = f"it has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; cut it into tiles"
    except UnidentifiedImageError:
        cause = "it is empty, damaged or in no known format; save it as JPEG or PNG"
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
    else:
        return
    name = "The given bytes" if isinstance(image, bytes) else image
    raise UserError(f"{name}: not a readable image ({cause}).")


def _is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def _turn(image: Image.Image) -> Turn:
    if image.format == "TIFF":  # Pillow turns these itself.
        return Turn()
    try:
        # PNG's own `getexif` decodes the whole image in search of a late tag.
        return _EXIF_TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1), Turn())
    except SyntaxError:  # Damaged metadata does not spoil the pixels.
        return Turn()


def _upright(pixels: np.ndarray, turn: Turn) -> np.ndarray:
    if turn.transpose:
        pixels = cv2.transpose(pixels)
    if turn.mirror_x:
        pixels = cv2.flip(pixels, 1)
    return cv2.flip(pixels, 0) if turn.mirror_y else pixels


def _from_jpeg(data: bytes, long_side: int, longest: int | None) -> np.ndarray:
    """Gives Pillow's pixels, but OpenCV copies them out without holding the GIL."""
    fitting = (flag for n, flag in _JPEG_REDUCTIONS.items() if longest and long_side >= n * longest)
    reduction = next(fitting, 0) & ~cv2.IMREAD_COLOR_BGR
    flags = reduction | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    if (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
        raise OSError("its JPEG data is damaged")
    return pixels


def _from_pillow(image: Image.Image) -> np.ndarray:
    turn = _turn(image)
    if image.mode.startswith("I"):
        pixels = np.asarray(image)
        if pixels.min() < 0 or pixels.max() > 0xFFFF:
            raise UserError("its values do not fit 16 bits; save it with 8 or 16.")
        pixels = pixels.astype(np.uint16)
    elif image.mode in ("RGB", "F"):
        pixels = np.array(image)
    else:
        pixels = np.asarray(image.convert("RGBA"))  # Straight to RGB, transparency warns.
    return _upright(_from_array(pixels), turn)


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
