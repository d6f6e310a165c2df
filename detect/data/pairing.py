"""Finding the picture that belongs to each label."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePath

from detect.data.draft import Entry
from detect.data.files import walk
from detect.data.findings import Findings
from detect.data.images import find_pictures, is_picture
from detect.data.names import PICTURE_WORDS, place, portable, split_of_folder, words
from detect.errors import UserError


class Folder:
    """The folder of a source: its files, listed once, and the pictures that go with them."""

    def __init__(self, root: Path, images: Path | None = None):
        self.root = root
        self.images = images

    @cached_property
    def files(self) -> list[Path]:
        return walk(self.root)

    @cached_property
    def pictures(self) -> list[Path]:
        """Those under `images`; else those under the root; else those right beside it."""
        if self.images:
            return find_pictures(self.images)
        return [path for path in self.files if is_picture(path)] or self._pictures_nearby()

    @property
    def searched(self) -> str:
        return f"under {self.images}" if self.images else f"under and beside {self.root}"

    def _pictures_nearby(self) -> list[Path]:
        """From `labels/train`, looks in `images/train`; from `annotations`, in `val2017` too."""
        split = split_of_folder(self.root.name)
        for parent in self.root.parents[: 2 if split else 1]:
            found = []
            for path in sorted(parent.iterdir(), key=lambda path: path.name):
                if path.is_dir() and _suggests_pictures(path.name):
                    found += find_pictures(path / self.root.name if _has(path, self.root) else path)
                elif is_picture(path) and not path.name.startswith("."):
                    found.append(path)
            if found:
                return found
        return []

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        return _group(self.pictures)

    def named(self, name: str, origin: Path) -> Path | None:
        """The picture that the file `origin` calls `name`, with or without folders and suffix."""
        wanted = portable(name)
        found = self._by_stem.get(_key(wanted.stem if is_picture(wanted) else wanted.name), [])
        if len(found) > 1:
            found = _best(found, [_shared_tail(path, wanted) for path in found])
        return _only(_nearest(found, origin), f"{origin} ({name})")

    def pair(self, entries: Sequence[Entry], findings: Findings) -> None:
        """Gives each label file the picture with its stem.

        That is the one in the same folder or its twin (`labels` and `images`), or else the
        nearest that no label has claimed in that way.
        """
        twins = defaultdict(list)
        for path in self.pictures:
            twins[place(path.parent), _key(path.stem)].append(path)
        origins = [Path(entry.origin) for entry in entries]
        keys = [(place(origin.parent), _key(origin.stem)) for origin in origins]
        free = _group(path for key in twins.keys() - keys for path in twins[key])
        for entry, origin, key in zip(entries, origins, keys, strict=True):
            found = twins.get(key) or free.get(key[1], [])
            if not found and is_picture(Path(origin.stem)):  # dog.jpg.xml
                found = [p for p in free.get(_key(Path(origin.stem).stem), []) if p.name == key[1]]
            try:
                entry.picture = _only(_nearest(found, origin), origin)
            except UserError as error:
                entry.picture = found[0]
                findings.refuse(str(error))

    def unlabelled(self, entries: Iterable[Entry]) -> list[Path]:
        """The pictures that have no entry and share a folder with one that has."""
        taken = {entry.picture for entry in entries if isinstance(entry.picture, Path)}
        folders = {path.parent for path in taken}
        return [path for path in self.pictures if path not in taken and path.parent in folders]


def background(picture: Path, splits: tuple[str, ...] = ()) -> Entry:
    """The entry of a picture that has no label file."""
    return Entry(picture.stem, picture, picture=picture, labelled=False, splits=splits)


def _suggests_pictures(name: str) -> bool:
    return bool(PICTURE_WORDS.intersection(words(name)) or split_of_folder(name))


def _has(folder: Path, twin: Path) -> bool:
    return (folder / twin.name).is_dir()


def _key(stem: str) -> str:
    """macOS stores accents apart from their letters, and most label files do not."""
    return unicodedata.normalize("NFC", stem)


def _group(paths: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[_key(path.stem)].append(path)
    return groups


def _shared_tail(path: PurePath, other: PurePath) -> int:
    """How many names two paths have in common at their ends."""
    pairs = zip(reversed(path.parts), reversed(other.parts), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), len(other.parts))


def _nearest(found: list[Path], origin: Path) -> list[Path]:
    """Those beside `origin`, or else those whose folders share most of its path's words."""
    if len(found) < 2:
        return found
    own = {*origin.parent.parts, *words(origin.stem), *words(origin.parent.name)}

    def nearness(path: Path) -> tuple[bool, int, bool]:
        folder = path.parent
        shared = own.intersection([*folder.parts, *words(folder.name), *words(folder.parent.name)])
        return folder == origin.parent, len(shared), folder.name.lower() in PICTURE_WORDS

    return _best(found, [nearness(path) for path in found])


def _best(found: list[Path], merits: list) -> list[Path]:
    best = max(merits)
    return [path for path, merit in zip(found, merits, strict=True) if merit == best]


def _only(found: list[Path], label: object) -> Path | None:
    if len(found) > 1:
        first, second = sorted(found)[:2]
        raise UserError(
            f"{label}: fits both {first} and {second}. Remove one, or name the right folder "
            "with --images."
        )
    return found[0] if found else None
