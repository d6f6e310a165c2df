"""A bounded cache of objects on disk, which the processes of one host share."""

import contextlib
import os
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Iterator

from detect.common import gcs
from detect.common.mirror import cache_folder
from detect.errors import UserError

VARIABLE, DEFAULT_GIGABYTES = "DETECT_CACHE_GIGABYTES", 20
PAGE_BYTES = 2**13
SETUP = """
PRAGMA page_size = {page};
PRAGMA synchronous = OFF;
PRAGMA secure_delete = OFF;
PRAGMA journal_mode = MEMORY;
CREATE TABLE IF NOT EXISTS objects (key TEXT UNIQUE, checksum INTEGER, content BLOB);
PRAGMA max_page_count = {pages};
"""
DROP_OLDEST = (
    "DELETE FROM objects WHERE rowid IN (SELECT rowid FROM objects ORDER BY rowid LIMIT 16)"
)


class ObjectCache:
    """One SQLite file, which cannot grow past the bound. Any trouble with it is only a miss."""

    def __init__(self) -> None:
        try:
            self._bound = int(1e9 * float(os.environ.get(VARIABLE) or DEFAULT_GIGABYTES))
        except ValueError, OverflowError:
            raise UserError(f"{VARIABLE} is {os.environ[VARIABLE]!r}, and not a number.") from None
        file = self._file = cache_folder() / "objects.sqlite"
        with contextlib.suppress(OSError):
            if file.stat().st_size > self._bound:
                file.unlink()
        self._table = sqlite3.connect(file, timeout=0.1, check_same_thread=False, autocommit=True)
        weakref.finalize(self, self._table.close)
        self._lock, self._is_ready = threading.Lock(), False

    def read(self, remote: gcs.Object) -> bytes:
        """Returns an object's content, and keeps it if it had to be fetched."""
        key = f"{remote.url} {remote.generation}"
        with self._using():
            query = self._execute("SELECT checksum, content FROM objects WHERE key = ?", key)
            for checksum, content in query.fetchall():
                if zlib.crc32(content) == checksum:
                    return content
        content = remote.read_bytes()
        if len(content) < self._bound / 2:
            with self._using():
                self._insert(key, zlib.crc32(content), content)
        return content

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.OperationalError:  # It is busy, or the disk is full.
            return
        except sqlite3.DatabaseError:  # A kill has damaged it, so the next run starts another.
            with contextlib.suppress(OSError):
                self._file.unlink()

    def _insert(self, *row: object) -> None:
        while True:
            try:
                self._execute("INSERT OR REPLACE INTO objects VALUES (?, ?, ?)", *row)
                return
            except sqlite3.OperationalError as error:
                is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
                if not (is_full and self._execute(DROP_OLDEST).rowcount):
                    raise

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        if not self._is_ready:  # Another process may have held the file at the last try.
            pages = max(self._bound // PAGE_BYTES, 1)
            self._table.executescript(SETUP.format(page=PAGE_BYTES, pages=pages))
            self._is_ready = True
        return self._table.execute(statement, values)
