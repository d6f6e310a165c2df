"""Finding the image that belongs to each label."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import Any

from detect.data.images import find_images
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import RawImage
from detect.data.names import (
    IMAGE_WORDS,
    LABEL_WORDS,
    is_image,
    place,
    portable,
    role,
    split_of_folder,
    split_of_path,
    stem_of,
    words,
)
from detect.data.parsing import walk


class ImageIndex:
    """EncodedImage files, found by the names that labels give them. Suffixes need not agree."""

    def __init__(self, paths: Sequence[Path], root: Path):
        self.paths = paths
        self.root = root
        self._by_stem = defaultdict(list)
        for path in paths:
            self._by_stem[_key(path.name)].append(path)

    def has(self, name: str) -> bool:
        return _key(name) in self._by_stem

    def find(self, entries: Sequence[RawImage], findings: Findings) -> None:
        """Gives each entry that has no image yet the one that its `name` fits best."""
        claims = defaultdict(list)
        for entry in entries:
            if not entry.image:
                _give(entry, self._fitting(entry), findings)
            claims[entry.origin, entry.image].append(entry)
        # With `a/1.jpg` gone, its entry must not take `b/1.jpg` from the entry that names it.
        for (_, image), rivals in claims.items():
            if len(rivals) > 1 and isinstance(image, Path):
                tails = [_shared_tail(image, portable(rival.name)) for rival in rivals]
                for rival, tail in zip(rivals, tails, strict=True):
                    rival.image = image if tail == max(tails) else None

    def pair(self, entries: Sequence[RawImage], findings: Findings) -> None:
        """Gives the entry of each label file the image with that file's stem.

        It is the one in the same folder or its twin (`labels` and `images`), or else the
        nearest that no label has claimed in that way.
        """
        origins = [Path(entry.origin) for entry in entries]
        keys = [(place(origin.parent), _key(origin.stem)) for origin in origins]
        twins: dict[tuple, list[Path]] = {key: [] for key in keys}
        free: dict[str, list[Path]] = defaultdict(list)
        for stem, paths in self._by_stem.items():
            for path in paths:
                twins.get((place(path.parent), stem), free[stem]).append(path)
        for entry, origin, key in zip(entries, origins, keys, strict=True):
            _give(entry, twins[key] or self._in_split_of(origin, free[key[1]]), findings)

    def _fitting(self, entry: RawImage) -> list[Path]:
        if not (found := self._by_stem.get(_key(entry.name))):
            return []
        wanted = portable(entry.name)
        if len(wanted.parts) == 1:
            found = self._in_split_of(Path(entry.origin), found)
        return _best(found, [_shared_tail(path, wanted) for path in found]) if found[1:] else found

    def _in_split_of(self, origin: Path, found: list[Path]) -> list[Path]:
        """A label in the folder of one split never takes an image from that of another."""
        if not (own := split_of_path(origin.parent, self.root)):
            return found
        splits = (split_of_path(path.parent, self.root) or own for path in found)
        return [path for path, split in zip(found, splits, strict=True) if role(split) == role(own)]


class Folder:
    """The folder of a source: its files, listed once, and the places where images may be."""

    def __init__(self, root: Path, images: Path | None = None):
        self.root = root
        self.images = images

    @cached_property
    def files(self) -> list[Path]:
        return walk(self.root)

    @property
    def searched(self) -> str:
        return f"under {self.images}" if self.images else f"under and beside {self.root}"

    @cached_property
    def inside(self) -> ImageIndex:
        """The images under `images` if it is given, else those under the root."""
        files = walk(self.images) if self.images else self.files
        return ImageIndex([path for path in files if is_image(path)], self.images or self.root)

    @cached_property
    def beside(self) -> ImageIndex:
        """From `annotations`, those of `images` or `val2017`; from `labels/a`, of `images/a`."""
        nested = {self.root.name.lower(), self.root.parent.name.lower()} & LABEL_WORDS
        for parent in self.root.parents[: 2 if nested or split_of_folder(self.root.name) else 1]:
            found = []
            for path in walk(parent, depth=0, folders=True):
                if is_image(path):
                    found.append(path)
                elif _suggests_images(path.name) and path.is_dir() and path != self.root:
                    twin = path / self.root.name
                    found += find_images(twin if twin.is_dir() else path)
            if found:
                return ImageIndex(found, parent)
        return ImageIndex([], self.root)

    def images_for(self, names: Sequence[str]) -> ImageIndex:
        """The images inside, unless the names are only to be found beside the folder."""
        if self.images or any(map(self.inside.has, names)) or not any(map(self.beside.has, names)):
            return self.inside
        return self.beside

    def find(self, entries: Sequence[RawImage], findings: Findings) -> None:
        """Gives each entry the image at its `name`, or else the one that the name fits best."""
        home = cache(lambda origin: Path(origin).parent)
        for entry in () if self.images else entries:
            path = os.path.normpath(home(entry.origin) / portable(entry.name))
            if os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on an impossible name.
                entry.image = Path(path)
        if not all(entry.image for entry in entries):
            self.images_for([entry.name for entry in entries]).find(entries, findings)


def _suggests_images(name: str) -> bool:
    return bool(IMAGE_WORDS.intersection(words(name)) or split_of_folder(name))


def _key(name: str) -> str:
    """macOS stores accents apart from their letters, and most label files do not."""
    return unicodedata.normalize("NFC", stem_of(name))


def _shared_tail(path: PurePath, other: PurePath) -> int:
    """How many names two paths have in common at their ends."""
    pairs = zip(reversed(path.parts), reversed(other.parts), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a.lower() != b.lower()), len(other.parts))


def _give(entry: RawImage, found: list[Path], findings: Findings) -> None:
    """Takes the candidate beside the entry's file, or else the one whose path is most like it."""
    if len(found) > 1:
        origin = Path(entry.origin)
        own = _terms(origin.with_suffix(""))
        nearness = [
            (
                folder == origin.parent,
                len(own & _terms(folder)),
                folder.name.lower() in IMAGE_WORDS,
            )
            for folder in (path.parent for path in found)
        ]
        found = _best(found, nearness)
    if len(found) > 1:
        findings.refuse(
            f"{entry}: fits both {found[0]} and {found[1]}. Remove one, or name the right folder "
            "with --images."
        )
    if found:
        entry.image = found[0]


def _terms(path: Path) -> set[str]:
    return {*path.parts, *(role(word) or word for name in path.parts[-2:] for word in words(name))}


def _best(found: list[Path], merits: Sequence[Any]) -> list[Path]:
    best = max(merits)
    return [path for path, merit in zip(found, merits, strict=True) if merit == best]
