"""A folder of images for each class, with or without a folder for each split above."""

from detect.data.classes import class_name
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import RawDataset, RawImage
from detect.data.names import IMAGE_WORDS, LABEL_WORDS, split_of_folder


def read(folder: Folder) -> RawDataset | None:
    """The images with their labels, or None unless there are two classes or more."""
    images = folder.inside
    skip = len(images.root.parts)
    tops = {path.parts[skip] for path in images.paths if len(path.parts) > skip + 1}
    splits = {top: split_of_folder(top) for top in tops}
    depth = skip + all(splits.values())  # One folder named `train` may well hold trains.
    entries = []
    for path in images.paths:
        if len(path.parts) > depth + 1:
            split = depth > skip and splits[path.parts[skip]]
            entry = RawImage(path.stem, path, label=class_name(path.parts[depth]), image=path)
            entry.splits = (split,) if split else ()
            entries.append(entry)
    classes = {entry.label for entry in entries} - IMAGE_WORDS - LABEL_WORDS
    return RawDataset("class folders", entries) if len(classes) > 1 else None
