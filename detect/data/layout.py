"""What a source's folders add to its annotations: pictures, splits and background."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from detect.data.draft import Draft, Entry
from detect.data.findings import Findings
from detect.data.names import UNSPLIT, portable, role, split_of_file, split_of_folder, split_of_path
from detect.data.pairing import Folder, Pictures

ONE_FILE_A_PICTURE = ("voc", "labelme", "yolo")


def attach_pictures(draft: Draft, folder: Folder, findings: Findings) -> Pictures | None:
    """Gives the entries their pictures. Returns all that were in reach of per-picture labels."""
    entries = draft.entries
    if draft.format not in ONE_FILE_A_PICTURE:
        folder.find(entries, findings)
        return None
    stems = [str(entry.id) for entry in entries]
    pictures = folder.pictures_for(stems)
    if not any(map(pictures.has, stems)):  # The label files are named in some other way.
        folder.find([entry for entry in entries if entry.name], findings)
        return pictures
    pictures.pair(entries, findings)
    for entry in entries:
        if entry.name and isinstance(entry.picture, Path) and _is_stale(entry.name, entry.picture):
            findings.add("stale_picture_name", entry)
    return pictures


def _is_stale(name: str, picture: Path) -> bool:
    absolute = re.match(r"[A-Za-z]:|[/\\]", name)
    return portable(name) != picture if absolute else portable(name).name != picture.name


def split_by_names(
    draft: Draft, folder: Folder, pictures: Pictures | None, findings: Findings
) -> None:
    """Splits the entries by the names of their files and folders, and adds the background."""
    root = folder.root
    by_file: dict[Path | str, str | None] = {}
    for entry in draft.entries:
        if entry.origin not in by_file:
            origin = Path(entry.origin)
            named = draft.format not in ONE_FILE_A_PICTURE and split_of_file(origin.name)
            by_file[entry.origin] = named or split_of_path(origin.parent, root)
        split = by_file[entry.origin]
        if not split and isinstance(entry.picture, Path):
            split = split_of_path(entry.picture.parent, folder.images or root)
        entry.splits = entry.splits or ((split,) if split else ())
    if pictures:
        draft.entries += background(draft.entries, pictures, split_of_folder(root.name))
    account_for_rest(draft, folder, pictures or folder.inside, findings)


def background(entries: list[Entry], pictures: Pictures, only: str | None = None) -> list[Entry]:
    """An entry for each picture with no label file, if its neighbours show what split it is in.

    `only` is the split that the whole source is named for. A folder of pictures that is not
    named for it holds other splits' too, and these must not be taken for background.
    """
    splits, taken = defaultdict(set), set()
    for entry in entries:
        if isinstance(entry.picture, Path):
            splits[entry.picture.parent].add(entry.splits)
            taken.add(entry.picture)
    homes = {
        home: found.pop()
        for home, found in splits.items()
        if len(found) == 1 and (not only or only in map(split_of_folder, home.parts))
    }
    rest = (path for path in pictures.paths if path not in taken and path.parent in homes)
    return [Entry.background(path, homes[path.parent]) for path in rest]


def account_for_rest(draft: Draft, folder: Folder, pictures: Pictures, findings: Findings) -> None:
    """Counts the pictures that are in no entry, and refuses a split that has nothing else."""
    taken = {entry.picture for entry in draft.entries}
    roles = {role(split) for entry in draft.entries for split in entry.splits}
    unlabelled = {}
    for path in pictures.paths:
        if path not in taken:
            split = split_of_path(path.parent, folder.root)
            if split and roles and role(split) not in roles:
                unlabelled[split] = path.parent
            else:
                findings.add("unlisted", path)
    for split, home in unlabelled.items():
        if role(split) == "test":
            findings.add("unlabelled_split", home)
        else:
            findings.refuse(
                f"{home}: the split {split} has pictures, but no labels under {folder.root}. Add "
                "them, or move the folder away."
            )


def settle(draft: Draft, folder: Folder, findings: Findings, *, pixels: bool) -> None:
    """Leaves every entry in a split, with its picture and with an id of its own there."""
    _name_the_rest(draft.entries)
    splits = defaultdict(list)
    for entry in draft.entries:
        for split in entry.splits:
            splits[split].append(entry)

    def is_lost(entry: Entry) -> bool:
        return not entry.picture and (pixels or not entry.size)

    for split, entries in splits.items():
        lost = [entry for entry in entries if is_lost(entry)]
        labelled = any(entry.objects or entry.label for entry in entries)
        if role(split) == "test" and len(splits) > 1 and not labelled:
            findings.add("unlabelled_split", entries[0].origin)
            for entry in entries:
                entry.splits = tuple(other for other in entry.splits if other != split)
        elif len(lost) > len(entries) / 2:
            findings.refuse(
                f"{lost[0]}: its picture is missing, as are {len(lost)} of the {len(entries)} in "
                f"the split {split}. Looked {folder.searched}; name their folder with --images."
            )
        else:
            named = draft.format not in ONE_FILE_A_PICTURE
            _refuse_repeats([entry for entry in entries if entry.picture or named], findings)
            _make_ids_unique(entries, folder.root)
    for entry in draft.entries:
        if entry.splits and is_lost(entry):
            findings.add("missing_picture", entry)
    draft.entries = [entry for entry in draft.entries if entry.splits and not is_lost(entry)]


def _name_the_rest(entries: list[Entry]) -> None:
    """Names the split of the entries that have none."""
    if not (rest := [entry for entry in entries if not entry.splits]):
        return
    roles = {role(split) for entry in entries for split in entry.splits}
    if roles <= {"train"}:  # Among `bus` and `car`, a folder named `train` is no split.
        rest, name = entries, UNSPLIT
    else:
        name = "other" if roles & {"train", "trainval"} else "train"
    for entry in rest:
        entry.splits = (name,)


def _refuse_repeats(entries: list[Entry], findings: Findings) -> None:
    first: dict[object, Entry] = {}
    for entry in entries:
        key = entry.picture or (entry.id, entry.name)
        if (other := first.setdefault(key, entry)).origin != entry.origin:
            findings.refuse(
                f"{other.origin} and {entry.origin} both label {entry.picture or entry.name}. "
                "Give the path of just one of them, or of its folder."
            )
            return


def _make_ids_unique(entries: list[Entry], root: Path) -> None:
    """Pictures that share an id, as `a/1.jpg` and `b/1.jpg` do, go by their paths."""
    counts = Counter(entry.id for entry in entries)
    for entry in entries:
        if counts[entry.id] > 1:
            path = entry.picture if isinstance(entry.picture, Path) else portable(entry.name)
            entry.id = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
