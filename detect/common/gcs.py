"""Google Cloud Storage, through gcsfs: whole objects, listings, and patience with outages."""

import dataclasses
import functools
import io
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from detect.common.progress import log
from detect.errors import Unavailable, UserError

PATIENCE = 600.0
"""The seconds for which a request is tried again. gcsfs alone gives up after about 30."""
SECONDS_BETWEEN_TRIES = 2.0
READ_TIMEOUT, UPLOAD_TIMEOUT = 60, 600
TRANSFERS = 64
"""How many requests are under way at once, so that their latency does not count."""

Location = str | os.PathLike[str]


class Object(NamedTuple):
    """One version of an object, as a listing describes it."""

    url: str
    size: int
    generation: int  # It changes with each write.
    md5: str | None  # In base64. An object that was composed of others has none.

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        """Fetches the object, or a range of it."""
        return request(self.url, lambda fs: fs.cat_file(self.url, start, end))

    def open(self, block: int) -> IO[bytes]:
        """Opens it for reading from start to end, so many bytes at a request."""
        return io.BufferedReader(_Reader(self), block)


class _Reader(io.RawIOBase):
    def __init__(self, remote: Object) -> None:
        self._remote, self._position = remote, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._remote.size)
        content = self._remote.read_bytes(self._position, end)
        buffer[: len(content)], self._position = content, end
        return len(content)


def url_of(location: Location) -> str | None:
    """Returns a location as a gs:// URL, even if `Path` has mangled it, or None if it is local."""
    match = re.fullmatch(r"gs:/+(.+?)/*", os.fspath(location).replace("\\", "/"))
    return f"gs://{match[1]}" if match else None


def path(location: Location) -> Any:
    """Returns a path object that reads and writes whole files, on disk or on a bucket."""
    return BucketPath(url) if (url := url_of(location)) else Path(location)


@dataclasses.dataclass(frozen=True)
class BucketPath:
    """The part of `pathlib.Path` that makes sense on a bucket."""

    url: str

    def __str__(self) -> str:
        return self.url

    __fspath__ = __str__

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix

    @property
    def parent(self) -> "BucketPath":
        return BucketPath(self.url.rpartition("/")[0])

    def exists(self) -> bool:
        return describe(self.url) is not None

    def is_dir(self) -> bool:
        return (describe(self.url) or {}).get("type") == "directory"

    def is_file(self) -> bool:
        return (describe(self.url) or {}).get("type") == "file"

    def iterdir(self) -> Iterator["BucketPath"]:
        names = request(self.url, lambda fs: fs.ls(self.url))
        return (BucketPath(f"gs://{name}") for name in names if url_of(f"gs://{name}") != self.url)

    def mkdir(self, **_: Any) -> None:
        """A bucket has no folders."""

    def read_bytes(self) -> bytes:
        return request(self.url, lambda fs: fs.cat_file(self.url))

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        return io.BytesIO(self.read_bytes())

    def write_bytes(self, content: bytes) -> None:
        upload(self.url, content)

    def unlink(self) -> None:
        try:
            request(self.url, lambda fs: fs.rm_file(self.url))
        except FileNotFoundError:  # An earlier try may have worked, and only its reply been lost.
            return


def listing(url: str) -> dict[str, Object]:
    """Lists what is under a folder, by relative names, at a request for each thousand objects."""
    found = request(url, lambda fs: fs.find(url, detail=True, update_cache=False))
    start, objects = len(url.removeprefix("gs://")) + 1, {}
    for full, info in found.items():
        if not (name := full[start:]) or name.endswith("/"):  # Some tools mark a folder so.
            continue
        # An object's name is anyone's text, and must not lead out of a local copy.
        if {"", ".", ".."} & {*name.split("/")} or _is_reserved(name):
            log.warning("gs://%s is left out, since no file here can have its name.", full)
        else:
            version = info["size"], int(info["generation"]), info.get("md5Hash")
            objects[name] = Object(f"gs://{full}", *version)
    return objects


def _is_reserved(name: str) -> bool:
    return sys.platform == "win32" and (os.path.isreserved(name) or bool({"\\", ":"} & {*name}))


def describe(url: str) -> dict[str, Any] | None:
    """Returns the metadata of an object or a folder, if there is one."""
    try:
        return request(url, lambda fs: fs.info(url))
    except FileNotFoundError:
        return None


def upload(
    url: str, content: bytes, *, replacing: int | None = None, **metadata: str
) -> int | None:
    """Writes an object, and returns its generation.

    With `replacing`, it does so only if that is the object's generation now, or 0 for no object.
    Otherwise it returns None.
    """
    from gcsfs.retry import GenerationMismatchError

    # In one request, gcsfs passes on the reply.
    options = {"metadata": metadata, "if_generation_match": replacing, "chunksize": 2**40}
    try:
        reply = request(url, lambda fs: fs.pipe_file(url, content, **options), len(content) > 1000)
    except FileExistsError, GenerationMismatchError:
        return None
    return int(reply["generation"])


def request[T](url: str, call: Callable[[Any], T], is_long: bool = False) -> T:
    """Calls a function of gcsfs's file system, for as long as `PATIENCE` if the bucket is down."""
    from gcsfs.retry import HttpError, is_retriable
    from google.auth.exceptions import TransportError

    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return call(_client(os.environ.get("STORAGE_EMULATOR_HOST"), is_long))
        except Exception as error:
            code = error.code if isinstance(error, HttpError) else None
            if code == 401 or str(error).startswith("Forbidden"):
                raise UserError(
                    f"{url} refuses this account ({' '.join(str(error).split()):.300}). Log in "
                    "with `gcloud auth application-default login`, or give the machine's service "
                    "account access to the bucket."
                ) from error
            if not (is_retriable(error) or isinstance(error, TimeoutError | TransportError)):
                if code:
                    raise UserError(f"{url}: {error}") from error
                raise
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"{url} has not answered for {PATIENCE / 60:g} minutes ({error!s:.200}). The "
                    "same command resumes."
                ) from error
            _warn_once(url.split("/")[2], int(time.monotonic() // 60))
            time.sleep(SECONDS_BETWEEN_TRIES)


@functools.lru_cache(maxsize=1)
def _warn_once(bucket: str, minute: int) -> None:
    log.warning("The bucket %s does not answer. Trying again.", bucket)


@functools.cache
def _client(emulator: str | None, is_long: bool) -> Any:
    """Long uploads have their own connections, so that no other request waits behind them."""
    import aiohttp
    from gcsfs.core import GCSFileSystem

    logging.getLogger("gcsfs").addFilter(_is_not_raised_too)
    seconds = UPLOAD_TIMEOUT if is_long else READ_TIMEOUT
    return GCSFileSystem(
        use_listings_cache=False,  # It would hide what other hosts write.
        skip_instance_cache=True,
        requests_timeout=aiohttp.ClientTimeout(sock_connect=30, sock_read=seconds),
        **{"token": "anon"} if emulator else {},
    )


def _is_not_raised_too(record: logging.LogRecord) -> bool:
    return not record.exc_info
