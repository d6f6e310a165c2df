"""A folder of pictures for each class, with or without a folder for each split above."""

from detect.data.classes import class_name
from detect.data.draft import Draft, Entry
from detect.data.names import LABEL_WORDS, PICTURE_WORDS, split_of_folder
from detect.data.pairing import Folder


def read(folder: Folder) -> Draft | None:
    """The pictures with their labels, or None unless there are two classes or more."""
    pictures = folder.inside
    skip = len(pictures.root.parts)
    tops = {path.parts[skip] for path in pictures.paths if len(path.parts) > skip + 1}
    splits = {top: split_of_folder(top) for top in tops}
    depth = skip + all(splits.values())  # One folder named `train` may well hold trains.
    entries = []
    for path in pictures.paths:
        if len(path.parts) > depth + 1:
            split = depth > skip and splits[path.parts[skip]]
            entry = Entry(path.stem, path, label=class_name(path.parts[depth]), picture=path)
            entry.splits = (split,) if split else ()
            entries.append(entry)
    classes = {entry.label for entry in entries} - PICTURE_WORDS - LABEL_WORDS
    return Draft("class folders", entries) if len(classes) > 1 else None
