"""A bounded cache of objects on disk, which several processes can share without a lock."""

import contextlib
import hashlib
import os
import random
import shutil
import threading
from pathlib import Path

from detect.common import gcs
from detect.common.mirror import cache_folder
from detect.errors import UserError

VARIABLE, DEFAULT_GIGABYTES = "DETECT_CACHE_GIGABYTES", 20
SHELF_BYTES = 2**24
"""An object's name decides its shelf. Each has its share of the bound, and is quick to list."""
BLOCK_BYTES = 4096


class ObjectCache:
    """Evicts at random. Dropping the oldest would drop just what the next epoch needs."""

    def __init__(self) -> None:
        try:
            bound = int(1e9 * float(os.environ.get(VARIABLE) or DEFAULT_GIGABYTES))
        except ValueError, OverflowError:
            raise UserError(f"{VARIABLE} is {os.environ[VARIABLE]!r}, and not a number.") from None
        self._shelves = max(bound // SHELF_BYTES, 1)
        self._room, self._folder = bound // self._shelves, cache_folder() / f"objects-{bound}"
        self._locks = [threading.Lock() for _ in range(gcs.TRANSFERS)]
        for other in {*self._folder.parent.glob("objects-*")} - {self._folder}:
            shutil.rmtree(other, ignore_errors=True)

    def read(self, remote: gcs.Object) -> bytes:
        """Returns an object's content, and keeps it if it had to be fetched."""
        key = hashlib.sha256(f"{remote.url} {remote.generation}".encode()).hexdigest()[:32]
        shelf = int(key, 16) % self._shelves
        file = self._folder / str(shelf) / key
        with contextlib.suppress(OSError):
            if len(content := file.read_bytes()) == remote.size:  # Or it is still being written.
                return content
        content = remote.read_bytes()
        # A full disk only makes it slower.
        with contextlib.suppress(OSError), self._locks[shelf % len(self._locks)]:
            if self._make_room(file.parent, _on_disk(len(content))):
                file.write_bytes(content)
        return content

    def _make_room(self, shelf: Path, needed: int) -> bool:
        if needed > self._room:
            return False
        shelf.mkdir(parents=True, exist_ok=True)
        sizes = [(x, _on_disk(x.stat().st_size)) for x in os.scandir(shelf)]
        excess = sum(size for _, size in sizes) + needed - self._room
        while excess > 0:
            file, size = sizes.pop(random.randrange(len(sizes)))
            Path(file).unlink(missing_ok=True)
            excess -= size
        return True


def _on_disk(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES
