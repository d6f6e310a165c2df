"""Reads files, cameras and streams as RGB frames with OpenCV, and writes H.264 with PyAV."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import cv2
import numpy as np

from detect.common.progress import log
from detect.errors import UserError

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "tcp", "udp")
TIMEOUT_SECONDS = 10
"""How long a stream may take to open, or to send its next frame."""
_SUFFIXES = {"mp4", "m4v", "mov", "avi", "mkv", "webm", "mpg", "mpeg", "wmv", "flv", "mts", "3gp"}
_DEFAULT_FPS = 25.0
_BT601 = 6
_MIN_FRACTION_READ = 0.9  # Of the stated frame count, which some containers only estimate.


def is_video(path: PurePath) -> bool:
    return path.suffix[1:].lower() in _SUFFIXES


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(tuple(f"{x}://" for x in SCHEMES))


def without_secrets(url: str) -> str:
    """Removes the user, the password and the query. People leave `#` and `?` in passwords."""
    return re.sub(r"(?<=//)([^/]*|[^?]*)@|[?#].*", "", url)


class Moment(NamedTuple):
    """A frame's place in its video."""

    frame: int  # From 0. Frames that were dropped count too.
    seconds: float


class Video:
    """The upright frames of a file, of a camera by its number, or of a stream by its URL.

    A camera, or a stream that states no length, is live. Iterating over it always gives its newest
    frame, and drops those that came while the last one was being worked on.

    Attributes:
        name: What to call it. A URL is `without_secrets`.
        path: That of a file, or else None.
        fps: Frames per second.
        stated_length: The frame count in its header, or 0.
        is_live: Whether frames may be dropped.
    """

    def __init__(self, source: str | os.PathLike[str] | int) -> None:
        self.path: Path | None = None
        self._arguments: tuple[Any, int, list[int]]
        if isinstance(source, int):
            self.name, self._arguments = f"camera {source}", (source, cv2.CAP_ANY, [])
            advice = "no such camera, or another program or a privacy setting keeps it closed"
        elif is_url(source):
            self.name, limit = without_secrets(str(source)), 1000 * TIMEOUT_SECONDS
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, limit, cv2.CAP_PROP_READ_TIMEOUT_MSEC, limit]
            one_thread = [cv2.CAP_PROP_N_THREADS, 1]  # Each further one would hold back a frame.
            self._arguments = _utf8(str(source)), cv2.CAP_FFMPEG, limits + one_thread
            advice = "no video comes from there. Check the address, the port and the password"
        else:
            self.path = Path(source)
            self.name = str(self.path)
            # FFmpeg would read a relative `a:b` as a URL.
            self._arguments = _utf8(str(self.path.absolute())), cv2.CAP_FFMPEG, []
            advice = (
                "not a readable video (it is missing, damaged or in no known format; save it as "
                "H.264 in MP4)"
            )
        self._failure, self._stopped, self._moment = f"{self.name}: {advice}.", False, Moment(0, 0)
        # The first pass keeps this connection, since a camera may allow only one.
        self._unread: cv2.VideoCapture | None = (capture := self._open())
        fps = capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= 1000 else _DEFAULT_FPS
        count = 0 if isinstance(source, int) else capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.stated_length = int(count) if 0 < count < 2**31 else 0
        self.is_live = not self.path and not self.stated_length

    def __length_hint__(self) -> int:
        return self.stated_length

    def __iter__(self) -> Iterator[np.ndarray]:
        capture, self._unread, self._stopped = self._unread or self._open(), None, False
        frames = self._newest(self._frames(capture)) if self.is_live else self._frames(capture)
        try:
            for moment, frame in frames:
                self._moment = moment
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            frames.close()  # First, since its thread may be reading.
            capture.release()

    def moment(self, count: int) -> Moment:
        """Returns the place of the frame that came after `count` others. If live, of the latest."""
        return self._moment if self.is_live else Moment(count, count / self.fps)

    def stop(self) -> None:
        """Ends the frames early. Any thread or signal handler may."""
        self._stopped = True

    def _open(self) -> cv2.VideoCapture:
        capture = cv2.VideoCapture(*self._arguments)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        if not capture.grab():
            capture.release()
            raise UserError(self._failure)
        return capture

    def _frames(self, capture: cv2.VideoCapture) -> Generator[tuple[Moment, np.ndarray]]:
        count, start, frame = 0, time.perf_counter(), capture.retrieve()[1]
        while frame is not None and not self._stopped:
            yield Moment(count, time.perf_counter() - start), frame
            count, frame = count + 1, capture.read()[1]
        if count < _MIN_FRACTION_READ * self.stated_length and not self._stopped:
            log.warning(
                "%s states %d frames, and only %d were read.", self.name, self.stated_length, count
            )

    def _newest[T](self, frames: Iterator[T]) -> Generator[T]:
        """Reads on another thread, which keeps only the last frame that it has read."""
        waiting: list[T] = []
        changed = threading.Condition()

        def read() -> None:
            for frame in frames:
                with changed:
                    waiting[:] = [frame]
                    changed.notify()
                # A loop that was never finished must not keep the program from ending.
                if not threading.main_thread().is_alive():
                    break

        (reader := threading.Thread(target=read)).start()
        try:
            while reader.is_alive() or waiting:
                with changed:
                    changed.wait_for(lambda: waiting, timeout=0.1)
                    newest, waiting[:] = waiting[:], []
                yield from newest
        finally:
            self.stop()
            reader.join()


@contextlib.contextmanager
def writing(path: Path, fps: float) -> Iterator[Callable[..., None]]:
    """Yields a function that appends an RGB frame to a new MP4 file, which browsers play.

    The function may also be given the frame's time in seconds. An odd side loses a pixel.
    """
    import av

    rate, last = Fraction(fps).limit_denominator(1001), -1
    # With its index first, a file plays before it has been downloaded whole.
    with av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"}) as file:
        stream: Any = file.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"})
        stream.cctx.colorspace = _BT601  # Browsers would take a large video for BT.709.

        def add(pixels: np.ndarray, seconds: float = 0) -> None:
            nonlocal last
            if last < 0:
                stream.cctx.height, stream.cctx.width = (
                    max(x // 2 * 2, 2) for x in pixels.shape[:2]
                )
            height, width = (max(x // 2 * 2, 1) for x in pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[:height, :width]))
            frame.pts = last = max(round(seconds * rate), last + 1)
            frame.time_base = 1 / rate
            file.mux(stream.encode(frame))

        yield add
        file.mux(stream.encode())


def _utf8(name: str) -> str:
    """Refuses text that would crash OpenCV."""
    try:
        return name.encode().decode()
    except UnicodeEncodeError:
        raise UserError(f"{name!a}: a video's path must be valid UTF-8. Rename it.") from None
