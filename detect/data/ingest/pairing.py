"""Finds the image file that belongs to each annotation.

One rule serves every format. An annotation takes the image whose name is most exactly its own, and
of several such the nearest. An image goes to the annotation that names it most exactly.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import RawImage
from detect.data.names import (
    IMAGE_WORDS,
    LABEL_WORDS,
    folder_key,
    folder_of,
    is_image,
    loose_stem,
    portable,
    role,
    split_of_folder,
    split_of_path,
    stem_of,
    words,
)
from detect.data.parsing import walk

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts it before a file's name.


class ImageIndex:
    """Image files, looked up by the names that annotations give them."""

    def __init__(self, paths: Sequence[Path], root: Path):
        self.paths = paths
        self.root = root

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in self.paths:
            by_stem[loose_stem(path.name)].append(path)
        return by_stem

    def has(self, name: str) -> bool:
        return self._key(name) in self._by_stem

    def find(self, raw_images: Sequence[RawImage], findings: Findings) -> None:
        """Pairs each record that has no image yet with the one that its `name` stands for."""
        by_file = defaultdict(list)  # Two files, such as train and trainval, may share an image.
        for raw in raw_images:
            by_file[raw.origin].append(raw)
        for records in by_file.values():
            _match(records, _stated_name, self._anywhere, findings)

    def pair(
        self, raw_images: Sequence[RawImage], findings: Findings, *, anywhere: bool = True
    ) -> None:
        """Pairs each label file with the image of the same stem.

        It looks in the same folder and the parallel one (`images` for `labels`). With `anywhere`,
        it then looks in other folders, and last for the name that the file states.
        """
        parallel: dict[tuple, list[Path]] = defaultdict(list)
        for stem, paths in self._by_stem.items():
            for path in paths:
                parallel[_place(path), stem].append(path)

        def beside(raw: RawImage, name: str) -> list[Path]:
            return parallel.get((_place(raw.path), self._key(name)), [])

        _match(raw_images, _own_name, beside, findings)
        if not anywhere:
            return
        paired = {_place(raw.path) for raw in raw_images if isinstance(raw.image, Path)}

        def elsewhere(raw: RawImage, name: str) -> list[Path]:
            """Keeps apart the folders that each have their own images and labels."""
            paths, own = self._anywhere(raw, name), _place(raw.path)
            if own not in paired:
                return paths
            return [path for path in paths if _place(path) == own or _place(path) not in paired]

        _match(raw_images, _own_name, elsewhere, findings)
        _match(raw_images, _stated_name, elsewhere, findings)

    def _key(self, name: str) -> str:
        key = loose_stem(name)
        return key if key in self._by_stem else _UPLOAD_PREFIX.sub("", key)

    def _anywhere(self, raw: RawImage, name: str) -> list[Path]:
        """Returns the images of a name. A bare name never leads to the folder of another split."""
        paths = self._by_stem.get(self._key(name), [])
        if not paths or "/" in name or "\\" in name:
            return paths
        if not (split := split_of_path(folder_of(raw.path), self.root)):
            return paths
        splits = (split_of_path(folder_of(path), self.root) or split for path in paths)
        return [path for path, s in zip(paths, splits, strict=True) if role(s) == role(split)]


class Folder:
    """The folder of a source: its files, listed once, and the places where images may be."""

    def __init__(self, root: Path, findings: Findings, image_dir: Path | None = None):
        self.root = root
        self.findings = findings
        self.image_dir = image_dir
        self._listings: dict[Path, list[Path]] = {}

    @property
    def files(self) -> list[Path]:
        return self.files_under(self.root)

    def files_under(self, folder: Path) -> list[Path]:
        """Returns the files of a folder, at any depth."""
        if folder not in self._listings:
            self._listings[folder] = walk(folder, findings=self.findings)
        return self._listings[folder]

    def files_in(self, folder: Path) -> list[Path]:
        """Returns the files of a folder, without those of its subfolders."""
        known = self._by_folder.get(folder) if self.root in self._listings else None
        return known or walk(folder, depth=0, findings=self.findings)

    @cached_property
    def _by_folder(self) -> dict[Path, list[Path]]:
        by_folder = defaultdict(list)
        for path in self.files:
            by_folder[folder_of(path)].append(path)
        return by_folder

    @property
    def searched(self) -> str:
        return f"under {self.image_dir}" if self.image_dir else f"under and beside {self.root}"

    @cached_property
    def inside(self) -> ImageIndex:
        """The images under `image_dir` if it is given, else those under the root."""
        files = self.files_under(self.image_dir or self.root)
        return ImageIndex([path for path in files if is_image(path)], self.image_dir or self.root)

    @cached_property
    def beside(self) -> ImageIndex:
        """Nearby images: `images` or `val2017` for `annotations`, `images/a` for `labels/a`."""
        nested = {self.root.name.lower(), self.root.parent.name.lower()} & LABEL_WORDS
        levels = 2 if nested or split_of_folder(self.root.name) else 1
        for parent in self.root.parents[:levels]:
            paths = []
            for path in walk(parent, depth=0, folders=True, findings=Findings()):
                if is_image(path):
                    paths.append(path)
                elif _suggests_images(path.name) and path.is_dir() and path != self.root:
                    parallel = path / self.root.name
                    files = self.files_under(parallel if parallel.is_dir() else path)
                    paths += filter(is_image, files)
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
        if not self.image_dir:
            for raw in raw_images:
                path = os.path.normpath(folder_of(raw.path) / portable(raw.name))
                if os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on an invalid name.
                    raw.image = Path(path)
        if not all(raw.image for raw in raw_images):
            self.index_for([raw.name for raw in raw_images]).find(raw_images, findings)


def _suggests_images(name: str) -> bool:
    return bool(IMAGE_WORDS.intersection(words(name)) or split_of_folder(name))


def _place(path: Path) -> tuple[str, ...]:
    return folder_key(folder_of(path))


def _own_name(raw: RawImage) -> str:
    return str(raw.id)


def _stated_name(raw: RawImage) -> str:
    return raw.name


def _match(
    raw_images: Sequence[RawImage],
    name_of: Callable[[RawImage], str],
    candidates: Callable[[RawImage, str], list[Path]],
    findings: Findings,
) -> None:
    """Gives each record with no image file the best of its candidates that no other record has."""
    if not (pending := [raw for raw in raw_images if not isinstance(raw.image, Path)]):
        return
    taken = {raw.image for raw in raw_images}
    while pending:
        claims = defaultdict(list)
        for raw in pending:
            name = name_of(raw)
            if name and (free := [path for path in candidates(raw, name) if path not in taken]):
                image, *rivals = _best_images(raw, name, free)
                claims[image].append(_Claim(raw, name, image, rivals))
        taken.update(claims)
        pending = []
        for contest in claims.values():
            # If `a/1.jpg` is missing, its record must not take `b/1.jpg` from the one naming it.
            for claim in _best(contest, lambda claim: _fit(claim.name, claim.image)):
                _grant(claim, findings)
            pending += [claim.raw for claim in contest if claim.raw.image is not claim.image]


class _Claim(NamedTuple):
    raw: RawImage
    name: str  # by which it found the image
    image: Path
    rivals: list[Path]  # images that fit it as well


def _grant(claim: _Claim, findings: Findings) -> None:
    raw, name, image, rivals = claim
    raw.image = image
    if not _exactness(name, image):
        findings.add("inexact_name", raw)
    if rivals:
        findings.refuse(
            f"{raw}: matches both {image} and {rivals[0]}. Remove one, or name the right folder "
            "with --images."
        )


def _best_images(raw: RawImage, name: str, paths: list[Path]) -> list[Path]:
    """Returns the images that fit a name best, and of those the nearest to the label file."""
    if len(paths := _best(paths, lambda path: _fit(name, path))) == 1:
        return paths
    terms = _path_words(raw.path.with_suffix("")) | {role(split) or split for split in raw.splits}

    def nearness(path: Path) -> tuple[int, ...]:
        folder = path.parent
        shared = len(terms & _path_words(folder))
        place = folder == raw.path.parent, shared, folder.name.lower() in IMAGE_WORDS
        return *place, path.name == portable(raw.name).name, path.stem == name

    return _best(paths, nearness)


def _fit(name: str, image: Path) -> tuple[int, int]:
    return _exactness(name, image), _shared_tail(image.parent, portable(name).parent)


def _exactness(name: str, image: Path) -> int:
    """Returns 2 for an image's own name or stem, 1 for it with another suffix, and else 0."""
    # macOS decomposes the accents in file names, and most label files do not.
    name = unicodedata.normalize("NFC", name.strip().replace("\\", "/").rpartition("/")[2])
    own = unicodedata.normalize("NFC", image.name)
    stem = stem_of(own)
    return 2 if name in (own, stem) else int(stem_of(name) == stem)


def _shared_tail(path: PurePath, other: PurePath) -> int:
    """Counts the trailing parts that two paths have in common."""
    pairs = zip(reversed(path.parts), reversed(other.parts), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a.lower() != b.lower()), len(other.parts))


def _path_words(path: Path) -> set[str]:
    return {*path.parts, *(role(word) or word for name in path.parts[-2:] for word in words(name))}


def _best[T](items: list[T], score: Callable[[T], Any]) -> list[T]:
    """Returns the items that share the highest score."""
    if len(items) == 1:
        return items
    scores = [score(item) for item in items]
    best = max(scores)
    return [item for item, value in zip(items, scores, strict=True) if value == best]
