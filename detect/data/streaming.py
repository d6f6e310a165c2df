"""Data on a bucket, whose images are fetched only when they are needed.

Readers work on a local skeleton of the folder: a copy of its annotations, and an empty file for
each other object. Once they have paired images with labels, `RemoteImage`s take those files' place.
"""

import base64
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detect.common import gcs, mirror
from detect.common.cache import ObjectCache
from detect.common.concurrency import CORES
from detect.common.gcs import Location
from detect.data.images import Header, peek_header
from detect.data.parsing import suffix_of
from detect.errors import UserError

CHECKED_UP_TO = 5000
"""By default, a larger set on a bucket or in ArrayRecord is not read whole at the start."""
COPIED = {".xml", ".json", ".jsonl", ".csv", ".tsv", ".txt", ".yaml", ".yml", ".vott"}
COPIED |= {".data", ".names", ".tree", ".map", ".labels", ".list"}
HEADER_BYTES = 2**16


@dataclasses.dataclass(slots=True, eq=False)
class RemoteImage:
    """An image on a bucket.

    Attributes:
        is_unchecked: Whether reading the data has passed over its pixels.
        assumed_size: If so, the size that its annotations state, unless they need none.
    """

    remote: gcs.Object
    path: Path  # In the skeleton.
    cache: ObjectCache
    is_unchecked: bool = False
    assumed_size: tuple[int, int] | None = None

    def __str__(self) -> str:
        return self.remote.url

    @property
    def md5(self) -> bytes | None:
        """That of its content, if the listing has it."""
        return base64.b64decode(self.remote.md5) if self.remote.md5 else None

    def read_bytes(self) -> bytes:
        content = self.cache.read(self.remote)
        header = self.assumed_size and peek_header(content)
        if header and header.upright_size != self.assumed_size:
            raise UserError(
                f"its height and width are {header.upright_size}, and its annotations say "
                f"{self.assumed_size}; replace it, or start a new run from this one with --init "
                "and --config.data.check_images=True"
            )
        return content

    def peek_header(self) -> Header | None:
        """Reads its header from its first bytes, if they hold it."""
        return peek_header(self.remote.read_bytes(0, HEADER_BYTES) if self.remote.size else b"")


class Skeletons:
    """Makes local skeletons, and remembers which object each of their files stands for."""

    def __init__(self) -> None:
        self.objects: dict[str, gcs.Object] = {}  # By local path.

    def local(self, location: Location) -> Path:
        """Returns a local path as it is, or its place in a skeleton. A file brings its folder."""
        if not (url := gcs.url_of(location)):
            return Path(location)
        remote = gcs.BucketPath(url)
        top = remote.parent.url if remote.is_file() else url
        if not (objects := gcs.listing(top)):
            raise UserError(f"{url}: no such file or folder.")
        folder = mirror.folder_for(top, "data")
        mirror.pull(objects, folder, lambda x: x == url[len(top) + 1 :] or _is_copied(x))
        self.objects |= {str(folder / name): x for name, x in objects.items()}
        return folder if top == url else folder / remote.name

    def image(self, file: Any) -> Any:
        """Returns the `RemoteImage` that a skeleton's file stands for, or else the same image."""
        remote = self.objects.get(str(file)) if isinstance(file, Path) else None
        return RemoteImage(remote, file, self._cache) if remote else file

    @functools.cached_property
    def _cache(self) -> ObjectCache:
        return ObjectCache()


def is_unchecked(image: Any) -> bool:
    """Whether reading the data has passed over an image, so that nothing else should read all."""
    return getattr(image, "is_unchecked", False)


def is_unmeasured(image: Any) -> bool:
    """Whether the size that an image has among its samples is a stand-in."""
    return is_unchecked(image) and not getattr(image, "assumed_size", None)


def is_deferred(image: Any) -> bool:
    """Whether its annotations are stand-ins too. Its `load()` then returns it as `Samples`."""
    return is_unchecked(image) and hasattr(image, "load")


def threads_for(images: Sequence[Any]) -> int:
    """Returns how many of these images to read at once."""
    return gcs.TRANSFERS if any(getattr(x, "remote", None) for x in images) else CORES


def _is_copied(name: str) -> bool:
    file = Path(name.rpartition("/")[2])
    return suffix_of(file) in COPIED or file.name.startswith(".detect-")
