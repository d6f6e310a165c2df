"""A fake bucket, which has whole objects and nothing else."""

import contextlib
import io
import pickle
import time
from collections.abc import MutableMapping
from urllib.parse import quote, unquote

import fsspec
from etils import epath

from detect.common import gcs
from detect.common.files import write_atomic

PAUSE = 0.02


class Bucket(fsspec.AbstractFileSystem):
    """No append, rename, lock or empty folder, and each name takes only so many writes a second."""

    protocol, cachable = ("gs", "gcs"), False

    def __init__(self, objects, **_):
        super().__init__()
        self.objects, self.writes, self.fails_on = objects, [], None

    def ls(self, path, detail=True, **_):
        prefix = self._strip_protocol(path) + "/"
        names = {
            prefix + name.removeprefix(prefix).split("/")[0]
            for name in list(self.objects)
            if name.startswith(prefix)
        }
        return [self.info(name) for name in names] if detail else list(names)

    def info(self, path, **_):
        path = self._strip_protocol(path)
        if path in self.objects:
            content, written = self.objects[path]
            return {
                "name": path,
                "type": "file",
                "size": len(content),
                "mtime": round(written / PAUSE),
            }
        if self.ls(path, detail=False):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def _open(self, path, mode, **_):
        assert mode in ("rb", "wb")
        if mode == "rb":
            self.info(path)
            return io.BytesIO(self.objects[path][0])
        if self.fails_on and self.fails_on in path:
            raise ConnectionError("The network is down.")
        return self._upload(path)

    @contextlib.contextmanager
    def _upload(self, path):
        yield (buffer := io.BytesIO())
        self.store(path, buffer.getvalue())

    def store(self, path, content):
        assert time.monotonic() - self.objects.get(path, (b"", 0))[1] >= PAUSE, f"{path}: too soon"
        self.objects[path] = content, time.monotonic()
        self.writes.append(path)

    def store_folder(self, path, folder):
        for file in filter(lambda one: one.is_file(), folder.rglob("*")):
            self.store(f"{path}/{file.relative_to(folder).as_posix()}", file.read_bytes())

    def rm(self, path, **_):
        self.info(path)
        del self.objects[self._strip_protocol(path)]

    def mv(self, *_, **__):
        raise AssertionError("A bucket cannot rename.")


class SharedObjects(MutableMapping):
    """A bucket's objects as the files of one folder, for several processes."""

    def __init__(self, folder):
        self.folder = folder

    def __getitem__(self, name):
        try:
            return pickle.loads((self.folder / quote(name, "")).read_bytes())
        except FileNotFoundError:
            raise KeyError(name) from None

    def __setitem__(self, name, value):
        write_atomic(self.folder / quote(name, ""), pickle.dumps(value))

    def __delitem__(self, name):
        (self.folder / quote(name, "")).unlink()

    def __iter__(self):
        return (unquote(file.name) for file in self.folder.iterdir() if file.suffix != ".partial")

    def __len__(self):
        return sum(1 for _ in self)


def install(monkeypatch, objects):
    """Sends every gs:// address to a new fake, and returns it."""
    fake = Bucket(objects)
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda name: fake)
    monkeypatch.setattr(gcs, "SECONDS_BETWEEN_WRITES", PAUSE * 1.1)
    monkeypatch.setattr(gcs, "SECONDS_BETWEEN_RENEWALS", 0.3)
    return fake
