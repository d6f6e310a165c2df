"""Writes the folder that `detect predict --out` fills, which `detect train` takes as data.

    NAME.drawn.jpg        all        a copy with its boxes; .png for a PNG, and .mp4 for a video
    detections.json       json       the records
    coco.json             json       annotations that point to the images
    images/NAME.*         yolo, voc  the image as it was, or a frame
    labels/NAME.txt       yolo       its boxes, whose classes are in data.yaml
    annotations/NAME.xml  voc        its boxes

No drawn copy has the stem of a label file, so none is ever taken for its image.
"""

import filecmp
import itertools
import json
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detect import data
from detect.common.concurrency import prefetch_map
from detect.common.outputs import PREDICTIONS, Manifest
from detect.data import videos, writers
from detect.data.names import is_image
from detect.errors import UserError
from detect.inference.prediction import Prediction

DRAWN = ".drawn"
IMAGES = "images"
LABELS = {"yolo": "labels", "voc": "annotations"}
RECORDS_FILE, COCO_FILE, DATA_YAML_FILE = "detections.json", "coco.json", "data.yaml"
SHARED_FILES = {"json": [RECORDS_FILE, COCO_FILE], "yolo": [DATA_YAML_FILE], "voc": []}
RESERVED = ("detections", "coco", "data", "classes", "labels")
"""The stems of the shared files, and of the text files that are read as lists of classes."""
MAX_STEM_BYTES = 220
JPEG_QUALITY = 95


class PredictionWriter:
    """Writes predictions as they arrive, and never replaces an input or anyone else's file.

    Attributes:
        corrected: The stems of the images that were skipped, because their labels were edited.
    """

    def __init__(
        self, folder: Path, format: str, classes: Sequence[str], inputs: Sequence[Path]
    ) -> None:
        """Refuses a folder that cannot take these results, before any work is done."""
        if folder.resolve() in {path.parent.resolve() for path in inputs}:
            raise UserError(f"--out={folder} holds files that are being read. Choose another.")
        self._manifest = Manifest(folder, PREDICTIONS, inputs)
        self._format, self._classes = format, classes
        self._labelled: list[writers.Labelled] = []
        data_yaml = writers.yolo_data_yaml(classes, IMAGES) if format == "yolo" else None
        for name in SHARED_FILES[format]:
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

        def write(item: tuple[Prediction, str, str]) -> Prediction:
            prediction, stem, source = item
            if stem in self.corrected:
                return prediction
            suffix = ".png" if prediction.image.suffix.lower() == ".png" else ".jpg"
            with self._manifest.writing(stem + DRAWN + suffix, source) as path:
                prediction.draw().save(path, quality=JPEG_QUALITY)
            self._annotate(prediction, stem, source)
            return prediction

        named = ((prediction, *self._claim(prediction.image)) for prediction in predictions)
        for prediction in prefetch_map(write, named):
            self._labelled.append(_labelled(prediction, prediction.image))
            yield prediction

    def video(self, video: videos.Video, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        """Writes the predictions for a video's frames, and yields each once it is written."""

        def write(item: tuple[Prediction, str, str]) -> tuple[Prediction, np.ndarray]:
            self._annotate(*item)
            return item[0], np.asarray(item[0].draw())

        stem, source = self._claim(video.path)
        named = (
            (prediction, *self._claim(video.path, frame))
            for frame, prediction in enumerate(predictions)
        )
        with (
            self._manifest.writing(f"{stem}{DRAWN}.mp4", source) as path,
            videos.writing(path, video.fps) as add,
        ):
            for prediction, drawn in prefetch_map(write, named):
                add(drawn)
                yield prediction

    def finish(self, records: list[dict[str, Any]]) -> None:
        """Writes the files that list all predictions together."""
        self._manifest.discard(RECORDS_FILE)
        self._manifest.discard(COCO_FILE)
        if self._format == "json":
            self._manifest.write(RECORDS_FILE, json.dumps(records, indent=1).encode())
            if self._labelled:
                self._manifest.write(COCO_FILE, writers.coco_json(self._labelled, self._classes))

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

    def _annotate(self, prediction: Prediction, stem: str, source: str) -> None:
        """For a format with one file for each image, writes that file and the undrawn image."""
        if self._format not in LABELS or stem in self.corrected:
            return
        copied = isinstance(prediction.image, Path) and is_image(prediction.image)
        suffix = prediction.image.suffix if copied else ".jpg"
        image_name = f"{IMAGES}/{stem}{suffix}"
        with self._manifest.writing(image_name, source) as path:
            if copied:
                shutil.copyfile(prediction.image, path)
            else:
                Image.fromarray(data.decode(prediction.image)).save(path, quality=JPEG_QUALITY)
        labelled, name = _labelled(prediction, Path(image_name)), f"{LABELS[self._format]}/{stem}"
        if self._format == "yolo":
            self._manifest.write(f"{name}.txt", writers.yolo_text(labelled), source)
        else:
            self._manifest.write(f"{name}.xml", writers.voc_xml(labelled, self._classes), source)


def _labelled(prediction: Prediction, image: Path) -> writers.Labelled:
    return writers.Labelled(image, prediction.size, prediction.boxes, prediction.class_ids)


def _safe_stem(stem: str) -> str:
    """Makes a stem that readers keep, that has room for suffixes, and that is no drawn copy's."""
    stem = "".join(
        x if x.isprintable() and x != "\\" else "_" for x in stem.replace(DRAWN, "-drawn")
    )
    return stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore").strip(". ") or "_"


def _normalise(stem: str) -> str:
    """Folds case and accents, as some file systems do when they compare names."""
    return unicodedata.normalize("NFC", stem).casefold()
