"""Reads and writes videos as RGB frames, with OpenCV's FFmpeg."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

import cv2
import numpy as np

from detect.common.progress import log
from detect.errors import UserError

_SUFFIXES = {"mp4", "m4v", "mov", "avi", "mkv", "webm", "mpg", "mpeg", "wmv", "flv", "mts", "3gp"}
_DEFAULT_FPS = 25.0
_MIN_FRACTION_READ = 0.9  # Of the stated frame count, which some containers only estimate.


def is_video(path: PurePath) -> bool:
    return path.suffix[1:].lower() in _SUFFIXES


class Video:
    """A video file's upright frames, decoded on demand.

    Attributes:
        fps: Frames per second.
        stated_length: The frame count in the file's header, or 0.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with self._opened() as capture:
            if not capture.grab():
                raise UserError(
                    f"{path}: not a readable video (it is missing, damaged or in no known format; "
                    "save it as H.264 in MP4)."
                )
            fps = capture.get(cv2.CAP_PROP_FPS)
            self.fps = fps if 0 < fps <= 1000 else _DEFAULT_FPS
            self.stated_length = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        count = 0
        with self._opened() as capture:
            while (frame := capture.read()[1]) is not None:
                count += 1
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        if count < _MIN_FRACTION_READ * self.stated_length:
            log.warning(
                "%s states %d frames, and only %d were read.", self.path, self.stated_length, count
            )

    @contextlib.contextmanager
    def _opened(self) -> Iterator[cv2.VideoCapture]:
        capture = cv2.VideoCapture(_ffmpeg_path(self.path), cv2.CAP_FFMPEG)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        try:
            yield capture
        finally:
            capture.release()


@contextlib.contextmanager
def writing(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends an RGB frame to a new MP4 file. An odd side loses a pixel."""
    writer, codec = cv2.VideoWriter(), cv2.VideoWriter.fourcc(*"mp4v")

    written = 0

    def add(frame: np.ndarray) -> None:
        nonlocal written
        settings = cv2.CAP_FFMPEG, codec, fps, (frame.shape[1], frame.shape[0])
        if not writer.isOpened() and not writer.open(_ffmpeg_path(path), *settings):
            raise UserError(f"{path} cannot be written as MP4. Leave out --out, or choose another.")
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        written += 1

    try:
        yield add
    finally:
        writer.release()
    # OpenCV reports no failed write. An MP4's index comes last, so a cut file has no frames.
    capture = cv2.VideoCapture(_ffmpeg_path(path), cv2.CAP_FFMPEG)
    stored = capture.get(cv2.CAP_PROP_FRAME_COUNT)
    capture.release()
    if stored < written:
        raise OSError(errno.EIO, "the video was cut short; is the disk full?")


def _ffmpeg_path(path: Path) -> str:
    """Returns an absolute UTF-8 path: FFmpeg reads `a:b` as a URL; bad text crashes OpenCV."""
    try:
        return str(path.absolute()).encode().decode()
    except UnicodeEncodeError:
        raise UserError(f"{str(path)!a}: a video's path must be valid UTF-8. Rename it.") from None
