"""What a source's folders add to its annotations: images, splits and background."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from detect.data.ingest.findings import Findings
from detect.data.ingest.pairing import Folder, ImageIndex
from detect.data.ingest.raw import RawDataset, RawImage
from detect.data.names import UNSPLIT, portable, role, split_of_file, split_of_folder, split_of_path

ONE_FILE_PER_IMAGE = ("voc", "labelme", "yolo")


def attach_images(draft: RawDataset, folder: Folder, findings: Findings) -> ImageIndex | None:
    """Gives the entries their images. Returns all that were in reach of per-image labels."""
    entries = draft.entries
    if draft.format not in ONE_FILE_PER_IMAGE:
        folder.find(entries, findings)
        return None
    stems = [str(entry.id) for entry in entries]
    images = folder.images_for(stems)
    if not any(map(images.has, stems)):  # The label files are named in some other way.
        folder.find([entry for entry in entries if entry.name], findings)
        return images
    images.pair(entries, findings)
    for entry in entries:
        if entry.name and isinstance(entry.image, Path) and _is_stale(entry.name, entry.image):
            findings.add("stale_picture_name", entry)
    return images


def _is_stale(name: str, image: Path) -> bool:
    absolute = re.match(r"[A-Za-z]:|[/\\]", name)
    return portable(name) != image if absolute else portable(name).name != image.name


def split_by_names(
    draft: RawDataset, folder: Folder, images: ImageIndex | None, findings: Findings
) -> None:
    """Splits the entries by the names of their files and folders, and adds the background."""
    root = folder.root
    by_file: dict[Path | str, str | None] = {}
    for entry in draft.entries:
        if entry.origin not in by_file:
            origin = Path(entry.origin)
            named = draft.format not in ONE_FILE_PER_IMAGE and split_of_file(origin.name)
            by_file[entry.origin] = named or split_of_path(origin.parent, root)
        split = by_file[entry.origin]
        if not split and isinstance(entry.image, Path):
            split = split_of_path(entry.image.parent, folder.images or root)
        entry.splits = entry.splits or ((split,) if split else ())
    if images:
        draft.entries += background(draft.entries, images, split_of_folder(root.name))
    account_for_rest(draft, folder, images or folder.inside, findings)


def background(
    entries: list[RawImage], images: ImageIndex, only: str | None = None
) -> list[RawImage]:
    """An entry for each image with no label file, if its neighbours show what split it is in.

    `only` is the split that the whole source is named for. A folder of images that is not
    named for it holds other splits' too, and these must not be taken for background.
    """
    splits, taken = defaultdict(set), set()
    for entry in entries:
        if isinstance(entry.image, Path):
            splits[entry.image.parent].add(entry.splits)
            taken.add(entry.image)
    homes = {
        home: found.pop()
        for home, found in splits.items()
        if len(found) == 1 and (not only or only in map(split_of_folder, home.parts))
    }
    rest = (path for path in images.paths if path not in taken and path.parent in homes)
    return [RawImage.background(path, homes[path.parent]) for path in rest]


def account_for_rest(
    draft: RawDataset, folder: Folder, images: ImageIndex, findings: Findings
) -> None:
    """Counts the images that are in no entry, and refuses a split that has nothing else."""
    taken = {entry.image for entry in draft.entries}
    roles = {role(split) for entry in draft.entries for split in entry.splits}
    unlabelled = {}
    for path in images.paths:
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
                f"{home}: the split {split} has images, but no labels under {folder.root}. Add "
                "them, or move the folder away."
            )


def settle(draft: RawDataset, folder: Folder, findings: Findings, *, pixels: bool) -> None:
    """Leaves every entry in a split, with its image and with an id of its own there."""
    _name_the_rest(draft.entries)
    splits = defaultdict(list)
    for entry in draft.entries:
        for split in entry.splits:
            splits[split].append(entry)

    def is_lost(entry: RawImage) -> bool:
        return not entry.image and (pixels or not entry.size)

    for split, entries in splits.items():
        lost = [entry for entry in entries if is_lost(entry)]
        labelled = any(entry.objects or entry.label for entry in entries)
        if role(split) == "test" and len(splits) > 1 and not labelled:
            findings.add("unlabelled_split", entries[0].origin)
            for entry in entries:
                entry.splits = tuple(other for other in entry.splits if other != split)
        elif len(lost) > len(entries) / 2:
            findings.refuse(
                f"{lost[0]}: its image is missing, as are {len(lost)} of the {len(entries)} in "
                f"the split {split}. Looked {folder.searched}; name their folder with --images."
            )
        else:
            named = draft.format not in ONE_FILE_PER_IMAGE
            _refuse_repeats([entry for entry in entries if entry.image or named], findings)
            _make_ids_unique(entries, folder.root)
    for entry in draft.entries:
        if entry.splits and is_lost(entry):
            findings.add("missing_picture", entry)
    draft.entries = [entry for entry in draft.entries if entry.splits and not is_lost(entry)]


def _name_the_rest(entries: list[RawImage]) -> None:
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


def _refuse_repeats(entries: list[RawImage], findings: Findings) -> None:
    first: dict[object, RawImage] = {}
    for entry in entries:
        key = entry.image or (entry.id, entry.name)
        if (other := first.setdefault(key, entry)).origin != entry.origin:
            findings.refuse(
                f"{other.origin} and {entry.origin} both label {entry.image or entry.name}. "
                "Give the path of just one of them, or of its folder."
            )
            return


def _make_ids_unique(entries: list[RawImage], root: Path) -> None:
    """Images that share an id, as `a/1.jpg` and `b/1.jpg` do, go by their paths."""
    counts = Counter(entry.id for entry in entries)
    for entry in entries:
        if counts[entry.id] > 1:
            path = entry.image if isinstance(entry.image, Path) else portable(entry.name)
            entry.id = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
