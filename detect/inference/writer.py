"""Writes the folder that `detect predict --out` fills, which `detect train` takes as data.

docs/labelling.md lists its files. Each format has drawn copies, and all but json the undrawn images
too. No drawn copy has the stem of a label file, so none is ever taken for its image.
"""

import filecmp
import itertools
import json
import re
import shutil
import time
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from detect import data
from detect.common.concurrency import prefetch_map
from detect.common.outputs import PREDICTIONS, Manifest
from detect.data import drafts, videos, writers
from detect.data.names import DRAWN, is_image
from detect.data.writers import Labelled
from detect.errors import UserError
from detect.inference import uncertainty
from detect.inference.prediction import Prediction

IMAGES = "images"
LABELS = {"yolo": "labels", "voc": "annotations"}
RECORDS_FILE, DATA_YAML_FILE, NEXT_FILE = "detections.json", "data.yaml", "label-next.md"
LISTINGS: dict[str, dict[str, Callable[[list[Labelled], Sequence[str]], bytes]]] = {
    "json": {"coco.json": writers.coco_json},
    "cvat": {
        "annotations.xml": writers.cvat_xml,
        "cvat-labels.json": lambda _, classes: writers.cvat_labels(classes),
    },
    "labelstudio": {
        "tasks.json": writers.label_studio_tasks,
        "interface.xml": lambda _, classes: writers.label_studio_interface(classes),
    },
}
"""By format, the files that describe all images of the last command, and what writes each."""
OTHER_FILES = {"json": [RECORDS_FILE], "yolo": [DATA_YAML_FILE]}
RESERVED = ("detections", "coco", "data", "classes", "labels")
"""The stems of the shared files, and of the text files that are read as lists of classes."""
NEXT_TITLE = "# Label these next\n\nEach image has the number of corrections that it may need.\n\n"
MAX_STEM_BYTES = 220
JPEG_QUALITY = 95


_Frame = tuple[videos.Moment, Prediction]


class _Draft(NamedTuple):
    stem: str
    item: Labelled
    corrections: float


class PredictionWriter:
    """Writes predictions as they arrive, and never replaces an input or anyone else's file.

    Attributes:
        corrected: The stems of the images that were skipped, because their labels were edited.
        floor: The threshold that predictions should come with. Detections between it and the real
            one are not written, and only tell how uncertain their image is.
    """

    def __init__(
        self,
        folder: Path,
        format: str,
        classes: Sequence[str],
        inputs: Sequence[Path],
        threshold: float,
    ) -> None:
        """Refuses a folder that cannot take these results, before any work is done."""
        if folder.resolve() in {path.parent.resolve() for path in inputs}:
            raise UserError(f"--out={folder} holds files that are being read. Choose another.")
        self._manifest = Manifest(folder, PREDICTIONS, inputs)
        self._format, self._classes = format, classes
        self._threshold, self.floor = threshold, uncertainty.FLOOR * threshold
        self._drafts: list[_Draft] = []
        data_yaml = writers.yolo_data_yaml(classes, IMAGES) if format == "yolo" else None
        for name in (*LISTINGS.get(format, ()), *OTHER_FILES.get(format, ())):
            self._manifest.require_free(name)
        self._require_same_kind(data_yaml)
        if data_yaml:
            self._manifest.write(DATA_YAML_FILE, data_yaml)

        self.corrected: set[str] = set()
        self._edited: dict[str, str | None] = {}  # The source of each edited label file.
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
        self._owners: dict[str, set[str | None]] = defaultdict(set, {x: {None} for x in RESERVED})
        for subfolder in (folder / name for name in ("", IMAGES, *LABELS.values())):
            for path in filter(lambda path: not path.is_dir(), subfolder.glob("*")):
                name = path.relative_to(folder).as_posix()
                source = self._manifest.sources.get(name)
                if name in self._manifest.changed and subfolder.name == LABELS.get(format):
                    self._edited[path.stem] = source
                elif name in self._manifest.changed:
                    source = None
                self._owners[_normalise(path.stem.removesuffix(DRAWN))].add(source)

    def images(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        """Writes the predictions for image files, and yields each once it is written."""

        def write(item: tuple[Prediction, str, str]) -> tuple[Prediction, _Draft | None]:
            prediction, draft = self._annotate(*item)
            if draft:
                suffix = ".png" if prediction.image.suffix.lower() == ".png" else ".jpg"
                with self._manifest.writing(draft.stem + DRAWN + suffix, item[2]) as path:
                    prediction.draw().save(path, quality=JPEG_QUALITY)
            return prediction, draft

        named = ((prediction, *self._claim(prediction.image)) for prediction in predictions)
        for prediction, draft in prefetch_map(write, named):
            self._record(draft)
            yield prediction

    def video(self, video: videos.Video, frames: Iterable[_Frame]) -> Iterator[_Frame]:
        """Writes the predictions for a video's frames, and yields each once it is written."""

        def write(item: tuple[_Frame, str, str]) -> tuple[_Frame, _Draft | None, np.ndarray]:
            (moment, candidates), *names = item
            prediction, draft = self._annotate(candidates, *names)
            return (moment, prediction), draft, np.asarray(prediction.draw())

        # A camera never shows the same again, so each recording has its own name.
        name = re.sub(r"\W+", "-", video.name) + time.strftime("-%Y%m%d-%H%M%S.mp4")
        origin = video.path or Path(name)
        stem, source = self._claim(origin)
        named = ((frame, *self._claim(origin, frame[0].frame)) for frame in frames)
        with (
            self._manifest.writing(f"{stem}{DRAWN}.mp4", source) as path,
            videos.writing(path, video.fps) as add,
        ):
            for frame, draft, drawn in prefetch_map(write, named):
                add(drawn, frame[0].seconds)
                self._record(draft)
                yield frame

    def finish(self, records: list[dict[str, Any]]) -> list[str]:
        """Writes the files about all images. Returns their stems, most worth labelling first."""
        for name in (RECORDS_FILE, NEXT_FILE, *itertools.chain(*LISTINGS.values())):
            self._manifest.discard(name)
        if self._format == "json":
            self._manifest.write(RECORDS_FILE, json.dumps(records, indent=1).encode())
        order = sorted(self._drafts, key=lambda draft: -draft.corrections)
        # Label Studio shows its tasks in the order of their file.
        listed = order if self._format == "labelstudio" else self._drafts
        for name, write in LISTINGS.get(self._format, {}).items() if listed else ():
            self._manifest.write(name, write([draft.item for draft in listed], self._classes))
        if len(order) > 1 and not (self._manifest.folder / NEXT_FILE).exists():
            lines = [f"    {draft.corrections:6.2f}  {draft.stem}\n" for draft in order]
            self._manifest.write(NEXT_FILE, "".join([NEXT_TITLE, *lines]).encode())
        return [draft.stem for draft in order]

    def _record(self, draft: _Draft | None) -> None:
        if draft:
            drafts.record_draft(self._manifest.folder, draft.item, self._classes)
            self._drafts.append(draft)

    def _require_same_kind(self, data_yaml: bytes | None) -> None:
        """Label files stay from one command to the next, so they must make one data set."""
        folder, written = self._manifest.folder, self._manifest.sources
        subfolders = {name.partition("/")[0] for name in written}
        for format, subfolder in LABELS.items():
            if subfolder in subfolders and format != self._format:
                raise UserError(f"{folder} holds results as {format}. Choose another --out.")
        has_yaml = data_yaml and self._manifest.is_replaceable(DATA_YAML_FILE)
        if has_yaml and (folder / DATA_YAML_FILE).read_bytes() != data_yaml:
            raise UserError(f"{folder} holds results with other classes. Choose another --out.")

    def _claim(self, path: Path, frame: int | None = None) -> tuple[str, str]:
        """Reserves a stem that no other source uses. Returns it, and the name of this source."""
        tail = "" if frame is None else f"-{frame:06d}"
        stem = preferred = _safe_stem(path.stem) + tail
        source = f"{path.resolve()}{tail}"
        while True:
            if self._is_corrected(stem, source, path):
                self.corrected.add(stem)
                return stem, source
            if self._owners[_normalise(stem)] <= {source}:
                break
            stem = f"{preferred}-{next(self._numbers[preferred])}"
        self._owners[_normalise(stem)].add(source)
        return stem, source

    def _is_corrected(self, stem: str, source: str, path: Path) -> bool:
        """Whether the stem's labels were edited, and are of this input, even one that has moved."""
        if stem not in self._edited:
            return False
        copy = self._manifest.folder / IMAGES / f"{stem}{path.suffix}"
        return self._edited[stem] == source or (copy.is_file() and filecmp.cmp(copy, path, False))

    def _annotate(
        self, candidates: Prediction, stem: str, source: str
    ) -> tuple[Prediction, _Draft | None]:
        """Applies the threshold, and writes what the format has for each image apart."""
        prediction = candidates[candidates.scores > self._threshold]
        image, is_file = prediction.image, isinstance(prediction.image, Path)
        if stem in self.corrected or (self._format == "json" and not is_file):
            return prediction, None
        if self._format != "json":
            copied = is_file and is_image(image)
            image = Path(IMAGES, stem + (image.suffix if copied else ".jpg"))
            with self._manifest.writing(image.as_posix(), source) as path:
                if copied:
                    shutil.copyfile(prediction.image, path)
                else:
                    Image.fromarray(data.decode(prediction.image)).save(path, quality=JPEG_QUALITY)
        item = Labelled(image, prediction.size, prediction.boxes, prediction.class_ids)
        name = f"{LABELS.get(self._format)}/{stem}"
        if self._format == "yolo":
            self._manifest.write(f"{name}.txt", writers.yolo_text(item), source)
        elif self._format == "voc":
            self._manifest.write(f"{name}.xml", writers.voc_xml(item, self._classes), source)
        corrections = uncertainty.expected_corrections(candidates, self._threshold)
        return prediction, _Draft(stem, item, corrections)


def _safe_stem(stem: str) -> str:
    """Makes a stem that readers keep, that has room for suffixes, and that is no drawn copy's."""
    stem = "".join(
        x if x.isprintable() and x != "\\" else "_" for x in stem.replace(DRAWN, "-drawn")
    )
    return stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore").strip(". ") or "_"


def _normalise(stem: str) -> str:
    """Folds case and accents, as some file systems do when they compare names."""
    return unicodedata.normalize("NFC", stem).casefold()
