"""Collects the repairs, notes and errors from reading a data set."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from detect.errors import UserError

MAX_ERRORS_SHOWN = 50

REPAIRS = {
    "missing_picture": "labels left out because their image is missing",
    "unreadable_picture": "images left out because they cannot be read",
    "stale_picture_name": "labels that name another file or folder, matched by file stem",
    "inexact_name": "labels matched to an image whose name differs in case, encoding or suffix",
    "moved_path": "paths that do not exist, found beside the file that lists them",
    "missing_size": "missing sizes taken from the image",
    "rescaled_boxes": "images whose stated size is wrong, with their boxes rescaled",
    "wrong_size": "images whose stated size is wrong, with their boxes kept",
    "rotated_picture": "images rotated upright by their EXIF tag",
    "rotated_boxes": "images whose boxes were rotated with them",
    "truncated_image": "images that lack their last bytes, read as they are",
    "16_bit_picture": "16-bit images scaled to 8 bits",
    "class_case": "labels matched to a class that differs only in case",
    "other_class": "labels left out because their class was not asked for",
    "shape_to_box": "polygons and other shapes replaced by their bounding boxes",
    "merged_part": "shapes merged into the other parts of their group",
    "crowd_to_object": "masks that their exporter flags as crowds, read as objects",
    "ignore_region": "ignore regions left out",
    "shape_without_area": "points, lines and tags left out",
    "swapped_corners": "boxes with swapped corners put in order",
    "clipped_box": "boxes clipped to the image",
    "empty_box": "boxes of zero area removed",
    "outside_box": "boxes outside the image removed",
    "duplicate_box": "duplicate boxes removed",
}
NOTES = {
    "model_labelled": "model-labelled images, whose drafts are as `detect predict` wrote them",
    "unchecked": (
        "images that are not read until they are needed, so only exact copies among them are "
        "recognised; --config.data.check_images=True reads them now"
    ),
    "empty_labels": "images labelled as empty, kept as background",
    "no_label_file": (
        "images with no label file, kept as background; --config.data.unlabelled=skip leaves "
        "them out"
    ),
    "not_labelled": (
        "images left out as not yet labelled; if they are background, pass "
        "--config.data.unlabelled=background"
    ),
    "unmatched_label": (
        "images left out because a label file of a similar name or in another format may be "
        "theirs; fix that, or pass --config.data.unlabelled=background"
    ),
    "other_annotation": "annotations left out for a newer one of their image, or its ground truth",
    "unlisted": "files left out because no list or label names them",
    "unlabelled_split": "splits left out because they have no labels",
    "ignored_file": "files that hold no boxes in a known format",
    "skipped_folder": "folders and links left out because they are unreadable or listed already",
    "other_encoding": "text files that are not UTF-8; if their names look wrong, save them as it",
    "dark_picture": "16-bit images that are nearly black in 8 bits; stretch their range",
    "rare_class": "labels of a very rare class whose name is nearly that of a common one",
    "similar_classes": "groups of classes that differ only in case, kept separate",
    "unnamed_classes": "classes known only by number; list their names in classes.txt",
    "absent_class": "classes that were asked for and are not in the data",
}


@dataclass
class Findings:
    """Counts by kind (the keys of `REPAIRS` and `NOTES`), with every place, and the refusals."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    _counted: set[tuple[str, str]] = field(default_factory=set, repr=False)

    @property
    def repairs(self) -> dict[str, int]:
        return {kind: self.counts[kind] for kind in REPAIRS if kind in self.counts}

    @property
    def notes(self) -> dict[str, int]:
        return {kind: self.counts[kind] for kind in NOTES if kind in self.counts}

    def add(self, kind: str, example: object, count: int = 1) -> None:
        self.counts[kind] += count
        if (kind, text := str(example)) not in self._counted:
            self._counted.add((kind, text))
            self.examples.setdefault(kind, []).append(text)

    def add_once(self, kind: str, example: object) -> None:
        """Counts something that reading may meet several times, such as a list of classes."""
        if (kind, str(example)) not in self._counted:
            self.add(kind, example)

    def refuse(self, message: str) -> None:
        self.errors.append(message)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Records a `UserError` and continues, so that one run shows every mistake."""
        try:
            yield
        except UserError as error:
            self.refuse(str(error))


def format_errors(errors: list[str]) -> str:
    """Formats errors one per line, up to `MAX_ERRORS_SHOWN` of them."""
    lines = errors[:MAX_ERRORS_SHOWN]
    if more := len(errors) - len(lines):
        lines.append(f"... and {more:,} more, which `detect check --json` lists.")
    return "\n  ".join(lines)
