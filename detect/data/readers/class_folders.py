"""A folder of images for each class, with or without a folder for each split above."""

from detect.data.classes import class_name
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import RawDataset, RawImage
from detect.data.names import IMAGE_WORDS, LABEL_WORDS, split_of_folder


def read(folder: Folder) -> RawDataset | None:
    """Reads the images with their labels. Returns None if there are fewer than two classes."""
    index = folder.inside
    root_depth = len(index.root.parts)
    tops = {path.parts[root_depth] for path in index.paths if len(path.parts) > root_depth + 1}
    splits = {top: split_of_folder(top) for top in tops}
    # A single folder named `train` may be a class, but not beside `val`, with classes in both.
    nested = {path.parts[root_depth] for path in index.paths if len(path.parts) > root_depth + 2}
    has_splits = all(splits.values()) or sum(bool(splits[top]) for top in nested) > 1
    depth = root_depth + 1 if has_splits else root_depth
    raw_images = []
    for path in index.paths:
        if len(path.parts) > depth + 1:
            split = splits[path.parts[root_depth]] if has_splits else None
            raw = RawImage(path.stem, path, label=class_name(path.parts[depth]), image=path)
            raw.splits = (split,) if split else ()
            raw_images.append(raw)
    classes = {raw.label for raw in raw_images} - IMAGE_WORDS - LABEL_WORDS
    return RawDataset("class folders", raw_images) if len(classes) > 1 else None
