"""Records which files in a folder `detect predict` wrote, so that it replaces no others."""

import contextlib
import json
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from detect.errors import UserError

MANIFEST_FILE = ".detect-ledger"


class Manifest:
    """Writes in a folder, and replaces only what it wrote itself and nobody has changed since.

    Files are named by their paths from the folder, with forward slashes.

    Attributes:
        sources: The input that each replaceable file was made from.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        """The `inputs` are never replaced, whoever wrote them."""
        self.folder, self._path, self._lock = folder, folder / MANIFEST_FILE, threading.Lock()
        self.sources: dict[str, str] = {}
        in_use = {path.resolve() for path in inputs}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError, OSError):  # A line cut short, or a file now gone.
                name, source, stamp = json.loads(line)
                if self._stamp(name) == stamp and (folder / name).resolve() not in in_use:
                    self.sources[name] = source

    def require_free(self, name: str) -> None:
        """Refuses if a file of this name is there and may not be replaced."""
        if name not in self.sources and os.path.lexists(self.folder / name):
            raise UserError(
                f"{self.folder / name} would be overwritten, and it is not an unchanged result of "
                "`detect predict`. Move it, or choose another --out."
            )

    def discard(self, name: str) -> None:
        """Removes a file, if it may be replaced."""
        if self.sources.pop(name, None) is not None:
            (self.folder / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def writing(self, name: str, source: str = "") -> Iterator[Path]:
        """Yields the path to write to, and records the file afterwards. Any thread may do this."""
        self.require_free(name)
        self.discard(name)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            yield self.folder / name
        finally:
            if (self.folder / name).exists():
                with self._lock, self._path.open("ab") as file:
                    file.write(json.dumps([name, source, self._stamp(name)]).encode() + b"\n")
                self.sources[name] = source

    def write(self, name: str, content: bytes, source: str = "") -> None:
        """Writes bytes to a file, and records it."""
        with self.writing(name, source) as path:
            path.write_bytes(content)

    def _stamp(self, name: str) -> list[int]:
        status = (self.folder / name).lstat()
        return [status.st_size, status.st_mtime_ns]
