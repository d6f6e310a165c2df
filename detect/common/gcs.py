"""Folders on gs://, as local copies that are kept in sync through `etils.epath`.

A bucket has no append, rename or lock. So all else in this package works on the copy, and only
whole objects are ever read, written or deleted there.
"""

import contextlib
import hashlib
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from detect.common.concurrency import prefetch_map
from detect.common.files import write_atomic
from detect.common.progress import log, track
from detect.errors import UserError

LEASE_FILE = ".lease"
MARKERS = ("record.json", "model.json", "scores.json")
"""Files that say that those beside them are complete. They are written last and deleted first."""
SECONDS_BETWEEN_WRITES = 1.1
"""One object takes one write a second."""
SECONDS_BETWEEN_RENEWALS = 10.0
RENEWALS_MISSED = 3
"""A lease that stays the same for this many periods is that of a run that was killed."""
TRANSFERS = 32

Location = str | os.PathLike[str]


def url_of(location: Location) -> str | None:
    """Returns a location as a gs:// URL, even if `Path` has mangled it, or None if it is local."""
    match = re.fullmatch(r"gs:/+(.+?)/*", os.fspath(location).replace("\\", "/"))
    return f"gs://{match[1]}" if match else None


def remote(url: str) -> Any:
    """Returns the `epath.Path` of a URL, with no cached listings to hide what others write."""
    import fsspec.config
    from etils import epath

    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    return epath.Path(url)


def path(location: Location) -> Any:
    """Returns a path object that reads and writes whole files, on disk or on a bucket."""
    return remote(url) if (url := url_of(location)) else Path(location)


def local(location: Location, *, without: str | None = None) -> Path:
    """Returns a local path as it is, or a fresh local copy of what is at a URL.

    `without` names a folder at the top that is left out.
    """
    if not (url := url_of(location)):
        return Path(location)
    if not remote(url).exists():
        raise UserError(f"{url}: no such file or folder.")
    is_folder = remote(url).is_dir()
    mirror = Mirror(url if is_folder else url.rpartition("/")[0], "read")
    name = url.rpartition("/")[2]
    mirror.pull(lambda top: top != without if is_folder else top == name)
    return mirror.folder if is_folder else mirror.folder / name


def local_with_neighbours(location: Location) -> Path:
    """Like `local`, but a file comes with its whole folder, as an annotation file needs."""
    if (url := url_of(location)) and remote(url).exists() and not remote(url).is_dir():
        folder, _, name = url.rpartition("/")
        return local(folder) / name
    return local(location)


class Mirror:
    """A folder on a bucket, and its copy in the user's cache."""

    def __init__(self, url: str, purpose: str) -> None:
        digest = hashlib.sha256(url.encode()).hexdigest()[:16]
        cache = platformdirs.user_cache_path("detect", appauthor=False) / "buckets"
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.url, self.folder = url, cache / f"{purpose}-{digest}" / url.rpartition("/")[2]
        self.folder.mkdir(parents=True, exist_ok=True)
        self._remote, self._lock = remote(url), threading.Lock()
        self._sent: dict[str, tuple[int, int]] = {}  # Each file's state when it was last in sync.
        self._token, self._pushed_at = secrets.token_hex(8), 0.0

    def pull(self, wanted: Callable[[str], bool] = lambda top: True) -> None:
        """Makes the copy equal the bucket, in those entries at the top that are `wanted`."""

        def fetch(item: tuple[str, Any]) -> None:
            name, stat = item
            if local_files.get(name) != (stat.length, stat.mtime * 10**9):
                write_atomic(self.folder / name, (self._remote / name).read_bytes())
                os.utime(self.folder / name, (stat.mtime, stat.mtime))

        with filelock.FileLock(self.folder.parent / "pull.lock"):
            local_files, objects = self._files(), self._objects(wanted)
            for name in local_files.keys() - objects.keys():
                if wanted(name.partition("/")[0]):
                    (self.folder / name).unlink()
            for folder, _, _ in list(os.walk(self.folder, topdown=False))[:-1]:
                with contextlib.suppress(OSError):  # A bucket has no empty folders.
                    Path(folder).rmdir()
            fetched = prefetch_map(fetch, objects.items(), workers=TRANSFERS, depth=2 * TRANSFERS)
            list(track(fetched, f"Copying {self.url}", len(objects)))
            self._sent = self._files()

    def push(self, wanted: Callable[[str], bool] = lambda name: True) -> None:
        """Makes the bucket equal the copy, in the files that are `wanted`, if the lease holds."""

        def send(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):  # A temporary file has gone meanwhile.
                content = (self.folder / name).read_bytes()
                (self._remote / name).write_bytes(content)
                self._sent[name] = files[name]

        def delete(name: str) -> None:
            (self._remote / name).unlink(missing_ok=True)
            del self._sent[name]

        with self._lock:
            time.sleep(max(self._pushed_at + SECONDS_BETWEEN_WRITES - time.monotonic(), 0))
            if not self._lease().startswith(self._token):
                raise UserError(f"Another run has taken over {self.url}, so this one stops.")
            self._renew()
            files = self._files()
            changed = {
                name for name in files if wanted(name) and files[name] != self._sent.get(name)
            }
            gone = {name for name in self._sent if wanted(name) and name not in files}
            markers = {name for name in changed | gone if name.endswith(MARKERS)}
            for act, names in (
                (send, changed - markers),
                (send, changed & markers),
                (delete, gone & markers),
                (delete, gone - markers),
            ):
                list(prefetch_map(act, names, workers=TRANSFERS, depth=TRANSFERS))
            self._pushed_at = time.monotonic()

    @contextlib.contextmanager
    def leased(self) -> Iterator[None]:
        """Keeps other runs out, and meanwhile uploads the logs at intervals."""
        self._acquire()
        ended = threading.Event()
        renewer = threading.Thread(target=self._keep_renewing, args=(ended,), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            ended.set()
            renewer.join()
            if self._lease().startswith(self._token):
                (self._remote / LEASE_FILE).unlink()

    def _acquire(self) -> None:
        # Watching for a change needs no agreement between machines' clocks.
        seen, waited = self._lease(), 0.0
        if seen:
            log.info("%s has a lease. Waiting to see whether its run is alive.", self.url)
        while (
            seen and waited < RENEWALS_MISSED * SECONDS_BETWEEN_RENEWALS and self._lease() == seen
        ):
            time.sleep(SECONDS_BETWEEN_WRITES)
            waited += SECONDS_BETWEEN_WRITES
        if self._lease() in (seen, ""):
            self._renew()
            time.sleep(2 * SECONDS_BETWEEN_WRITES)  # Of two that start together, the later wins.
        if not self._lease().startswith(self._token):
            raise UserError(f"Another run is writing to {self.url}. Give this one its own workdir.")

    def _keep_renewing(self, ended: threading.Event) -> None:
        while not ended.wait(SECONDS_BETWEEN_RENEWALS):
            try:
                self.push(lambda name: name.startswith(("metrics.", "events.")))
            except Exception as error:  # The next checkpoint meets it too, and stops the run.
                log.warning("The logs were not sent to %s: %s", self.url, error)

    def _lease(self) -> str:
        try:
            return (self._remote / LEASE_FILE).read_bytes().decode()
        except FileNotFoundError:
            return ""

    def _renew(self) -> None:
        (self._remote / LEASE_FILE).write_bytes(f"{self._token} {secrets.token_hex(4)}".encode())

    def _files(self) -> dict[str, tuple[int, int]]:
        listing = {}
        for folder, _, names in os.walk(self.folder):
            for file in (Path(folder, name) for name in names if not _is_private(name)):
                with contextlib.suppress(FileNotFoundError):
                    stat = file.stat()
                    listing[file.relative_to(self.folder).as_posix()] = (
                        stat.st_size,
                        stat.st_mtime_ns,
                    )
        return listing

    def _objects(self, wanted: Callable[[str], bool]) -> dict[str, Any]:
        def children(folder: str) -> list[str]:
            names = (child.name for child in (self._remote / folder).iterdir())
            # An object's name is anyone's text, and must not lead out of the copy.
            safe = (n for n in names if n not in ("", ".", "..") and not {"\\", ":"} & set(n))
            return [f"{folder}/{n}".lstrip("/") for n in safe if not _is_private(n)]

        def stat(name: str) -> Any:
            with contextlib.suppress(FileNotFoundError):  # Some tools list a folder inside itself.
                return (self._remote / name).stat()

        listing: dict[str, Any] = {}
        level = [*filter(wanted, children(""))] if self._remote.exists() else []
        while level:
            stats = dict(
                zip(
                    level,
                    prefetch_map(stat, level, workers=TRANSFERS, depth=TRANSFERS),
                    strict=True,
                )
            )
            listing |= {name: s for name, s in stats.items() if s and not s.is_directory}
            level = [
                child
                for name, s in stats.items()
                if s and s.is_directory
                for child in children(name)
            ]
        return listing


def _is_private(name: str) -> bool:
    return name in (LEASE_FILE, ".lock", ".probe") or (name.startswith(".") and ".partial" in name)
