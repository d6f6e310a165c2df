"""The one writer of the files that commands make for users.

It replaces a file only if `detect` wrote it as the same kind of output and nobody has changed it
since. A hidden manifest in each folder records that. Run and model directories guard themselves.
"""

import contextlib
import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from detect.common.files import replacing
from detect.errors import UserError

MANIFEST_FILE = ".detect-ledger"
PREDICTIONS = "predictions"
"""The kind of a manifest's line that states none, as those of release 0.1.0 do."""
SIGNATURE_WITHIN = 2**16


class Manifest:
    """Writes one kind of output in a folder. Files are named by their paths from it, with `/`.

    Attributes:
        sources: The input that each file of this kind was made from.
        changed: Those among the files that are no longer as they were written, or are being read.
    """

    def __init__(self, folder: Path, kind: str, inputs: Iterable[Path] = ()) -> None:
        self.folder, self._kind = folder, kind
        self._path, self._lock = folder / MANIFEST_FILE, threading.Lock()
        self.sources: dict[str, str] = {}
        stamps = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError, TypeError):  # A kill can cut a line short.
                name, source, stamp, written_as = [*json.loads(line), PREDICTIONS][:4]
                if written_as == kind and os.path.lexists(folder / name):
                    self.sources[name], stamps[name] = str(source), stamp
        in_use = {path.resolve() for path in inputs}
        self.changed = {
            name
            for name, stamp in stamps.items()
            if stamp != self._stamp(name) or (folder / name).resolve() in in_use
        }

    def is_replaceable(self, name: str) -> bool:
        """Whether the file is an unchanged output of this kind."""
        return name in self.sources and name not in self.changed

    def require_free(self, name: str) -> None:
        """Refuses if a file of this name exists and may not be replaced."""
        if os.path.lexists(self.folder / name) and not self.is_replaceable(name):
            raise _would_overwrite(self.folder / name, self._kind)

    def discard(self, name: str) -> None:
        """Removes a file, if it may be replaced."""
        if self.is_replaceable(name):
            del self.sources[name]
            (self.folder / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def writing(self, name: str, source: str = "") -> Iterator[Path]:
        """Yields a path to write to, which takes the name when the block ends. Any thread may."""
        self.require_free(name)
        with replacing(self.folder / name) as temporary:
            yield temporary
        line = json.dumps([name, source, self._stamp(name), self._kind])
        with self._lock, self._path.open("ab") as file:
            file.write(line.encode() + b"\n")
        self.sources[name] = source

    def write(self, name: str, content: bytes, source: str = "") -> None:
        """Writes bytes to a file, and records it."""
        with self.writing(name, source) as path:
            path.write_bytes(content)

    def _stamp(self, name: str) -> list[int]:
        status = (self.folder / name).lstat()
        return [status.st_size, status.st_mtime_ns]


def write_outputs(files: Mapping[Path, bytes], kind: str) -> None:
    """Writes all the files, or refuses before writing any.

    Args:
        files: Each one's content. A file that already holds it is left alone.
        kind: What they are, in words that complete "detect did not write it as".
    """
    files = {path: new for path, new in files.items() if _head(path, len(new) + 1) != new}
    manifests = {folder: Manifest(folder, kind) for folder in {path.parent for path in files}}
    for path in files:
        manifests[path.parent].require_free(path.name)
    for path, content in files.items():
        manifests[path.parent].write(path.name, content)


def require_signed(path: Path, kind: str, signature: bytes) -> None:
    """Refuses if a file exists and lacks the bytes that are near the start of all of this kind.

    Such files need no manifest, and are recognised after being copied.
    """
    if path.exists() and signature not in (_head(path, SIGNATURE_WITHIN) or b""):
        raise _would_overwrite(path, kind)


def _head(path: Path, length: int) -> bytes | None:
    """Reads the start of a file, which may be on a bucket, if there is one."""
    if not path.exists() or path.is_dir():
        return None
    with path.open("rb") as file:
        return file.read(length)


def _would_overwrite(path: Path, kind: str) -> UserError:
    return UserError(
        f"{path} would be overwritten, but detect did not write it as {kind}, or it has been "
        "changed since. Move it, or choose another name."
    )
