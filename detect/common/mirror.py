"""Local copies of a bucket's folders.

A bucket has no append, rename or lock. So runs and models are read and written as copies, and only
whole objects are ever written or deleted there.
"""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from detect.common import gcs
from detect.common.concurrency import prefetch_map
from detect.common.files import replacing
from detect.common.gcs import Location
from detect.common.lease import LEASE_FILE, Lease, repeating
from detect.common.progress import track
from detect.errors import Unavailable, UserError

MARKERS = ("record.json", "model.json", "scores.json")
"""Files that say that those beside them are complete. They are written last and deleted first."""
LOGS = ("metrics.", "events.")


def cache_folder() -> Path:
    """Returns the private folder that holds whatever comes from buckets."""
    folder = platformdirs.user_cache_path("detect", appauthor=False) / "buckets"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def folder_for(url: str, purpose: str) -> Path:
    """Returns the place of a folder's copy, which has the same name."""
    digest = hashlib.sha256(url.encode()).hexdigest()[:16]
    return cache_folder() / f"{purpose}-{digest}" / url.rpartition("/")[2]


def local(location: Location, *, without: str | None = None) -> Path:
    """Returns a local path as it is, or a fresh local copy of what is at a URL.

    `without` names a folder at the top that is left out.
    """
    if not (url := gcs.url_of(location)):
        return Path(location)
    folder, remote = folder_for(url, "read"), gcs.BucketPath(url)
    if remote.is_file():
        with replacing(folder) as temporary:
            temporary.write_bytes(remote.read_bytes())
    elif objects := gcs.listing(url):
        pull({x: objects[x] for x in objects if x.partition("/")[0] != without}, folder)
    else:
        raise UserError(f"{url}: no such file or folder.")
    return folder


def pull(
    objects: Mapping[str, gcs.Object],
    folder: Path,
    is_wanted: Callable[[str], bool] = lambda name: True,
) -> None:
    """Makes a folder hold just these objects, by name. Those not wanted become empty files."""

    def fetch(name: str) -> None:
        with replacing(folder / name) as temporary:
            temporary.write_bytes(objects[name].read_bytes())
            os.utime(temporary, ns=(1000 * objects[name].generation,) * 2)

    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.parent / "pull.lock"):
        present, names = _files(folder), [name for name in objects if not _is_private(name)]
        for name in present.keys() - objects.keys():
            (folder / name).unlink()
        for parent, _, _ in list(os.walk(folder, topdown=False))[:-1]:
            with contextlib.suppress(OSError):  # A bucket has no empty folders.
                Path(parent).rmdir()
        for parent in {name.rpartition("/")[0] for name in names}:
            (folder / parent).mkdir(parents=True, exist_ok=True)
        stale = []
        for name in names:
            if is_wanted(name):
                if present.get(name) != (objects[name].size, 1000 * objects[name].generation):
                    stale.append(name)
            elif name not in present:
                os.close(os.open(f"{folder}/{name}", os.O_CREAT | os.O_WRONLY))
        list(track(_in_parallel(fetch, stale), f"Copying {folder.name}", len(stale)))


class Mirror:
    """A run's folder on a bucket, and the copy that the run writes to."""

    def __init__(self, url: str) -> None:
        self.url, self.folder = url, folder_for(url, "write")
        self._lease, self._lock = Lease(url), threading.Lock()
        self._sent: dict[str, tuple[int, int]] = {}  # Each file's state when it was last in sync.
        self._generations: dict[str, int | None] = {}

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Keeps other runs out, and fills the copy. Logs go at intervals, and all at the end."""
        with self._lease.held():
            objects = gcs.listing(self.url)
            pull(objects, self.folder)
            self._sent = _files(self.folder)
            self._generations = {name: x.generation for name, x in objects.items()}
            try:
                with repeating(lambda: self.push(lambda name: name.startswith(LOGS))):
                    yield
            except Unavailable:
                raise
            except BaseException:
                with contextlib.suppress(UserError):  # The first error says more.
                    self.push()
                raise
            self.push()

    def push(self, wanted: Callable[[str], bool] = lambda name: True) -> None:
        """Makes the bucket equal the copy, in the files that are `wanted`, if the lease holds."""

        def send(name: str) -> None:
            try:
                content = (self.folder / name).read_bytes()
            except FileNotFoundError:  # A temporary file has gone meanwhile.
                return
            # However late this arrives, it cannot replace what a run that took over has written.
            url, known = f"{self.url}/{name}", self._generations.get(name) or 0
            while not (generation := gcs.upload(url, content, replacing=known)):
                known = int((gcs.describe(url) or {}).get("generation", 0))
                self._lease.require()  # An earlier try worked, then, and its reply was lost.
            self._sent[name], self._generations[name] = files[name], generation

        def delete(name: str) -> None:
            gcs.BucketPath(f"{self.url}/{name}").unlink()
            del self._sent[name], self._generations[name]

        with self._lock:
            files = _files(self.folder)
            changed = {x for x in files if wanted(x) and files[x] != self._sent.get(x)}
            gone = {name for name in self._sent if wanted(name) and name not in files}
            markers = {name for name in changed | gone if name.endswith(MARKERS)}
            for act, names in (
                (send, changed - markers),
                (send, changed & markers),
                (delete, gone & markers),
                (delete, gone - markers),
            ):
                if names:
                    self._lease.require()
                    list(_in_parallel(act, names))


def _in_parallel(action: Callable[[str], None], names: Iterable[str]) -> Iterator[Any]:
    return prefetch_map(action, names, workers=gcs.TRANSFERS, depth=2 * gcs.TRANSFERS)


def _files(folder: Path) -> dict[str, tuple[int, int]]:
    """Returns each file's size and time, by its name as an object."""
    listing = {}
    for parent, _, names in os.walk(folder):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in (name for name in names if not _is_private(name)):
            with contextlib.suppress(FileNotFoundError):
                stat = os.stat(f"{parent}/{name}")  # noqa: PTH116 - There can be millions.
                listing[prefix + name] = stat.st_size, stat.st_mtime_ns
    return listing


def _is_private(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name in (LEASE_FILE, ".lock", ".probe") or (name.startswith(".") and ".partial" in name)
