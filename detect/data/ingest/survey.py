"""Tells the annotation files of a folder from the other files that lie among them."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NoReturn

from detect.common.progress import track
from detect.data.ingest import formats
from detect.data.ingest.findings import Findings
from detect.data.ingest.formats import Document
from detect.data.ingest.pairing import Folder
from detect.data.ingest.raw import NotAnnotations, RawDataset, RawImage, UnsupportedFormat
from detect.data.names import folder_key, folder_of, role, split_of_file, split_of_path
from detect.data.parsing import read_lines, suffix_of
from detect.data.readers import coco, label_files
from detect.errors import UserError


class Survey:
    """Parses the files of a folder that may hold annotations, in one format or in any.

    Attributes:
        files: The annotation files, by format.
    """

    def __init__(
        self, folder: Folder, wanted: str | None, texts: dict[str, list[Path]], findings: Findings
    ):
        """`texts` are the label files of plain text, which the caller reads."""
        self.files = defaultdict(list, texts)
        self._folder, self._findings = folder, findings
        self._parsed: list[RawDataset] = []
        self._failures: dict[Path, UserError] = {}
        self._recognised: dict[Path, str] = {}  # the formats of the failures that have one

        usable = [format for format in formats.SUFFIXES if wanted in (None, format)]
        suffixes = {suffix for format in usable for suffix in formats.SUFFIXES[format]}
        paths = [x for x in folder.files if suffix_of(x) in suffixes and not coco.is_other_task(x)]
        secondary = []
        for path in track(paths, "Reading annotations", len(paths)):
            if (document := self._open(path)) and document.format in usable:
                if document.is_secondary:
                    secondary.append(document)
                else:
                    self._parse(document)
        self._parse_secondary(secondary)

    def only_format(self) -> str | None:
        """Returns the format of the annotations, if there are any, and refuses several."""
        if len(self.files) > 1:
            self._findings.errors.clear()
            raise UserError(self._several_formats_message())
        return next(iter(self.files), None)

    def joined(self) -> RawDataset:
        return RawDataset.join(self._parsed)

    def settle_failures(self, dataset: RawDataset) -> set[Path]:
        """Ignores the unparsed files that are no part of `dataset`, and refuses the others.

        An empty file named after an image is an empty label. A broken one also joins `dataset`,
        and only those are returned.
        """
        refused = set()
        suffixes = formats.SUFFIXES.get(dataset.format, ())
        splits = self._splits_of(self.files[dataset.format]) if self._failures else set()
        names = {path.name for path in self.files[dataset.format]}
        for path, error in self._failures.items():
            fits = suffix_of(path) in suffixes
            fits &= self._recognised.get(path, dataset.format) == dataset.format
            is_label = fits and dataset.one_file_per_image and self._has_image(path)
            if is_label and path.exists() and not path.stat().st_size:
                dataset.images.append(RawImage(path.stem, path))
                continue
            # Without this file, its split or its folder would silently be lost.
            is_only = path.name in names or not self._splits_of([path]) <= {*splits, None}
            is_needed = is_only and not dataset.one_file_per_image
            is_broken = fits and not isinstance(error, NotAnnotations)
            if is_broken and (is_label or is_needed or self._was_meant(path)):
                self._findings.refuse(str(error))
                if is_label:
                    dataset.images.append(RawImage(path.stem, path))
                    refused.add(path)
            else:
                self._findings.add("ignored_file", path)
                dataset.unused_labels += [path.stem] if is_label else []
        return refused

    def refuse_unread_annotations(self) -> None:
        """Refuses the files that hold annotations but cannot be read, if there are any."""
        for path in self._folder.files:
            if (suffix := suffix_of(path)) == ".txt":
                formats.refuse_wider_face(path)
            elif suffix == ".vott":
                self._open(path)
        errors = [
            error
            for path, error in self._failures.items()
            if isinstance(error, UnsupportedFormat)
            or (not isinstance(error, NotAnnotations) and self._was_meant(path))
        ]
        if errors:
            self._findings.errors += map(str, errors[:-1])
            raise errors[-1]

    def refuse_everything(self, summary: str) -> NoReturn:
        """Says of each file why it was not read, for a folder in which nothing could be."""
        self._findings.errors += map(str, self._failures.values())
        raise UserError(summary)

    def _open(self, path: Path) -> Document | None:
        try:
            return formats.recognise(path)
        except UserError as error:
            self._failures[path] = error.with_traceback(None)
            return None

    def _parse(self, document: Document) -> None:
        try:
            self._parsed.append(document.parse(self._findings))
            self.files[document.format].append(document.path)
        except UserError as error:
            self._failures[document.path] = error.with_traceback(None)
            self._recognised[document.path] = document.format

    def _parse_secondary(self, documents: list[Document]) -> None:
        """Parses the secondary files, unless other files hold the annotations of their split."""
        if not documents:
            return
        primary = {format: self._splits_of(paths) for format, paths in self.files.items()}
        for document in documents:
            own = primary.get(document.format, set())
            if primary.keys() - {document.format} or own & self._splits_of([document.path]):
                self._findings.add("ignored_file", document.path)
            else:
                self._parse(document)

    def _splits_of(self, paths: list[Path]) -> set[str | None]:
        root = self._folder.root
        splits = (split_of_file(path.name) or split_of_path(path.parent, root) for path in paths)
        return {split and role(split) for split in splits}

    def _has_image(self, path: Path) -> bool:
        return self._folder.index_for([path.stem]).has(path.stem)

    def _was_meant(self, path: Path) -> bool:
        return path in self._recognised or formats.has_keywords(path)

    def _several_formats_message(self) -> str:
        root, lines = self._folder.root, []
        for format, paths in self.files.items():
            parent = Path(os.path.commonpath(paths))
            others = (path for other in self.files.keys() - {format} for path in self.files[other])
            mixed = any(path.is_relative_to(parent) for path in others)
            lines.append(f"{format}:{root}" if mixed else f"{parent}  (or {format}:{root})")
        return "\n    ".join([f"{root} holds annotations in several formats. Give one of:", *lines])


def labels_in_other_formats(dataset: RawDataset, folder: Folder) -> list[str]:
    """Returns the stems of the images whose only boxes are in a file of another format.

    That is what becomes of a folder when the labelling tool is switched over halfway.
    """

    def key(path: Path) -> tuple:
        return folder_key(folder_of(path)), path.stem

    def holds_boxes(path: Path) -> bool:
        try:
            if suffix_of(path) == ".txt":
                return bool(read_lines(path)) and label_files.holds_labels(path)
            return any(raw.objects for raw in formats.recognise(path).parse(Findings()).images)
        except UserError:
            return False

    images = (raw.image for raw in dataset.images if not raw.labelled)
    if not (bare := {key(image) for image in images if isinstance(image, Path)}):
        return []
    files = (path for path in folder.files if suffix_of(path) in (".xml", ".json", ".txt"))
    return [path.stem for path in files if key(path) in bare and holds_boxes(path)]
