"""Finds the image file that belongs to each annotation."""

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
    folder_key,
    is_image,
    portable,
    role,
    split_of_folder,
    split_of_path,
    stem_of,
    words,
)
from detect.data.parsing import walk


class ImageIndex:
    """Image files, looked up by the names that annotations give them. Suffixes need not agree."""

    def __init__(self, paths: Sequence[Path], root: Path):
        self.paths = paths
        self.root = root
        self._by_stem = defaultdict(list)
        for path in paths:
            self._by_stem[_key(path.name)].append(path)

    def has(self, name: str) -> bool:
        return _key(name) in self._by_stem

    def find(self, raw_images: Sequence[RawImage], findings: Findings) -> None:
        """Assigns to each record without an image the file that best matches its `name`."""
        claims = defaultdict(list)
        for raw in raw_images:
            if not raw.image:
                _assign_nearest(raw, self._candidates(raw), findings)
            claims[raw.origin, raw.image].append(raw)
        # If `a/1.jpg` is missing, its record must not take `b/1.jpg` from the one that names it.
        for (_, image), claimants in claims.items():
            if len(claimants) > 1 and isinstance(image, Path):
                tails = [_shared_tail(image, portable(raw.name)) for raw in claimants]
                for raw, tail in zip(claimants, tails, strict=True):
                    raw.image = image if tail == max(tails) else None

    def pair(self, raw_images: Sequence[RawImage], findings: Findings) -> None:
        """Pairs each label file with the image that has the same stem.

        It prefers the same folder or the parallel one (`images` for `labels`). Otherwise it takes
        the nearest image that no label file has claimed in that way.
        """
        origins = [Path(raw.origin) for raw in raw_images]
        keys = [(folder_key(origin.parent), _key(origin.stem)) for origin in origins]
        parallel: dict[tuple, list[Path]] = {key: [] for key in keys}
        unclaimed: dict[str, list[Path]] = defaultdict(list)
        for stem, paths in self._by_stem.items():
            for path in paths:
                parallel.get((folder_key(path.parent), stem), unclaimed[stem]).append(path)
        for raw, origin, key in zip(raw_images, origins, keys, strict=True):
            candidates = parallel[key] or self._in_split_of(origin, unclaimed[key[1]])
            _assign_nearest(raw, candidates, findings)

    def _candidates(self, raw: RawImage) -> list[Path]:
        if not (paths := self._by_stem.get(_key(raw.name))):
            return []
        stated = portable(raw.name)
        if len(stated.parts) == 1:
            paths = self._in_split_of(Path(raw.origin), paths)
        if len(paths) <= 1:
            return paths
        return _best(paths, [_shared_tail(path, stated) for path in paths])

    def _in_split_of(self, origin: Path, paths: list[Path]) -> list[Path]:
        """Drops the candidates that are in the folder of a different split than `origin`."""
        if not (split := split_of_path(origin.parent, self.root)):
            return paths
        splits = (split_of_path(path.parent, self.root) or split for path in paths)
        return [path for path, s in zip(paths, splits, strict=True) if role(s) == role(split)]


class Folder:
    """The folder of a source: its files, listed once, and the places where images may be."""

    def __init__(self, root: Path, image_dir: Path | None = None):
        self.root = root
        self.image_dir = image_dir

    @cached_property
    def files(self) -> list[Path]:
        return walk(self.root)

    @property
    def searched(self) -> str:
        return f"under {self.image_dir}" if self.image_dir else f"under and beside {self.root}"

    @cached_property
    def inside(self) -> ImageIndex:
        """The images under `image_dir` if it is given, else those under the root."""
        files = walk(self.image_dir) if self.image_dir else self.files
        return ImageIndex([path for path in files if is_image(path)], self.image_dir or self.root)

    @cached_property
    def beside(self) -> ImageIndex:
        """Nearby images: `images` or `val2017` for `annotations`, `images/a` for `labels/a`."""
        nested = {self.root.name.lower(), self.root.parent.name.lower()} & LABEL_WORDS
        levels = 2 if nested or split_of_folder(self.root.name) else 1
        for parent in self.root.parents[:levels]:
            paths = []
            for path in walk(parent, depth=0, folders=True):
                if is_image(path):
                    paths.append(path)
                elif _suggests_images(path.name) and path.is_dir() and path != self.root:
                    parallel = path / self.root.name
                    paths += find_images(parallel if parallel.is_dir() else path)
            if paths:
                return ImageIndex(paths, parent)
        return ImageIndex([], self.root)

    def index_for(self, names: Sequence[str]) -> ImageIndex:
        """Returns the index of the images inside, unless the names match only those beside."""
        if self.image_dir or any(map(self.inside.has, names)):
            return self.inside
        return self.beside if any(map(self.beside.has, names)) else self.inside

    def find(self, raw_images: Sequence[RawImage], findings: Findings) -> None:
        """Assigns to each record the file at the path `name`, or else the best match for it."""
        parent_of = cache(lambda origin: Path(origin).parent)
        if not self.image_dir:
            for raw in raw_images:
                path = os.path.normpath(parent_of(raw.origin) / portable(raw.name))
                if os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on an invalid name.
                    raw.image = Path(path)
        if not all(raw.image for raw in raw_images):
            self.index_for([raw.name for raw in raw_images]).find(raw_images, findings)


def _suggests_images(name: str) -> bool:
    return bool(IMAGE_WORDS.intersection(words(name)) or split_of_folder(name))


def _key(name: str) -> str:
    """Returns the stem in NFC, since macOS decomposes accents and most label files do not."""
    return unicodedata.normalize("NFC", stem_of(name))


def _shared_tail(path: PurePath, other: PurePath) -> int:
    """Counts the trailing parts that two paths have in common."""
    pairs = zip(reversed(path.parts), reversed(other.parts), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a.lower() != b.lower()), len(other.parts))


def _assign_nearest(raw: RawImage, paths: list[Path], findings: Findings) -> None:
    """Assigns the candidate beside the label file, or else the one with the most similar path."""
    if len(paths) > 1:
        origin = Path(raw.origin)
        terms = _path_words(origin.with_suffix(""))
        scores = []
        for folder in (path.parent for path in paths):
            shared = len(terms & _path_words(folder))
            scores.append((folder == origin.parent, shared, folder.name.lower() in IMAGE_WORDS))
        paths = _best(paths, scores)
    if len(paths) > 1:
        findings.refuse(
            f"{raw}: matches both {paths[0]} and {paths[1]}. Remove one, or name the right folder "
            "with --images."
        )
    if paths:
        raw.image = paths[0]


def _path_words(path: Path) -> set[str]:
    return {*path.parts, *(role(word) or word for name in path.parts[-2:] for word in words(name))}


def _best(paths: list[Path], scores: Sequence[Any]) -> list[Path]:
    best = max(scores)
    return [path for path, score in zip(paths, scores, strict=True) if score == best]
