"""The folder that `detect predict --out` fills, which `detect train` takes as data.

    NAME.drawn.jpg        all        a copy with its boxes; .png for a PNG, and .mp4 for a video
    detections.json       json       the records
    coco.json             json       annotations that point to the images
    images/NAME.*         yolo, voc  the image as it was, or a frame
    labels/NAME.txt       yolo       its boxes, whose classes are in data.yaml
    annotations/NAME.xml  voc        its boxes

No drawn copy has the stem of a label file, so none is ever taken for its image.
"""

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
from detect.data import videos, writers
from detect.data.names import is_image
from detect.errors import UserError
from detect.inference.manifest import Manifest
from detect.inference.prediction import Prediction

DRAWN = ".drawn"
IMAGES = "images"
LABELS = {"yolo": "labels", "voc": "annotations"}
RECORDS_FILE, COCO_FILE, SETUP_FILE = "detections.json", "coco.json", "data.yaml"
RESERVED = ("detections", "coco", "data", "classes", "labels")
"""The stems of those three, and of the text files that are read as lists of classes."""
LONGEST_STEM = 220  # In bytes.
QUALITY = 95


class PredictionWriter:
    """Writes results as they pass, without touching an input or a file of anyone else's."""

    def __init__(
        self, folder: Path, format: str, classes: Sequence[str], inputs: Sequence[Path]
    ) -> None:
        """Refuses a folder that cannot take these results, before any work is done."""
        if folder.resolve() in {path.parent.resolve() for path in inputs}:
            raise UserError(f"--out={folder} holds files that are being read. Choose another.")
        self._ledger, self._format, self._classes = Manifest(folder, inputs), format, classes
        self._labelled: list[writers.Labelled] = []
        setup = writers.yolo_setup(classes, IMAGES) if format == "yolo" else None
        for name in {"json": [RECORDS_FILE, COCO_FILE], "yolo": [SETUP_FILE], "voc": []}[format]:
            self._ledger.require_free(name)
        self._require_same_kind(setup)
        if setup:
            self._ledger.write(SETUP_FILE, setup)

        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
        self._owners: dict[str, set[str | None]] = defaultdict(set, {x: {None} for x in RESERVED})
        for home in (folder / name for name in ("", IMAGES, *LABELS.values())):
            for path in filter(lambda path: not path.is_dir(), home.glob("*")):
                source = self._ledger.own.get(path.relative_to(folder).as_posix())
                self._owners[_key(path.stem.removesuffix(DRAWN))].add(source)

    def images(self, results: Iterable[Prediction]) -> Iterator[Prediction]:
        """Writes the results of image files, and yields each once it is written."""

        def write(item: tuple[Prediction, str, str]) -> Prediction:
            found, stem, source = item
            suffix = ".png" if found.image.suffix.lower() == ".png" else ".jpg"
            with self._ledger.writing(stem + DRAWN + suffix, source) as path:
                found.draw().save(path, quality=QUALITY)
            self._annotate(found, stem, source)
            return found

        named = ((found, *self._claim(found.image)) for found in results)
        for found in prefetch_map(write, named):
            self._labelled.append(_labelled(found, found.image))
            yield found

    def video(self, video: videos.Video, results: Iterable[Prediction]) -> Iterator[Prediction]:
        """Writes the results of a video's frames, and yields each once it is written."""

        def write(item: tuple[Prediction, str, str]) -> tuple[Prediction, np.ndarray]:
            self._annotate(*item)
            return item[0], np.asarray(item[0].draw())

        stem, source = self._claim(video.path)
        named = ((found, *self._claim(video.path, frame)) for frame, found in enumerate(results))
        with (
            self._ledger.writing(f"{stem}{DRAWN}.mp4", source) as path,
            videos.writing(path, video.rate) as add,
        ):
            for found, drawn in prefetch_map(write, named):
                add(drawn)
                yield found

    def finish(self, records: list[dict[str, Any]]) -> None:
        """Writes the files that are about all the results."""
        self._ledger.discard(RECORDS_FILE)
        self._ledger.discard(COCO_FILE)
        if self._format == "json":
            self._ledger.write(RECORDS_FILE, json.dumps(records, indent=1).encode())
            if self._labelled:
                self._ledger.write(COCO_FILE, writers.coco_json(self._labelled, self._classes))

    def _require_same_kind(self, setup: bytes | None) -> None:
        """Label files stay from one command to the next, so they must make one data set."""
        folder, own = self._ledger.folder, self._ledger.own
        homes = {name.partition("/")[0] for name in own}
        if others := [x for x, home in LABELS.items() if home in homes and x != self._format]:
            raise UserError(f"{folder} holds results as {others[0]}. Choose another --out.")
        if setup and SETUP_FILE in own and (folder / SETUP_FILE).read_bytes() != setup:
            raise UserError(f"{folder} holds results with other classes. Choose another --out.")

    def _claim(self, path: Path, frame: int | None = None) -> tuple[str, str]:
        """A stem that no other source's files have, and the name of this source."""
        tail = "" if frame is None else f"-{frame:06d}"
        stem = wanted = _tidy(path.stem) + tail
        source = f"{path.resolve()}{tail}"
        while self._owners[_key(stem)] - {source}:
            stem = f"{wanted}-{next(self._numbers[wanted])}"
        self._owners[_key(stem)].add(source)
        return stem, source

    def _annotate(self, found: Prediction, stem: str, source: str) -> None:
        """For a format with a file an image, writes that file and the undrawn image."""
        if self._format not in LABELS:
            return
        copied = isinstance(found.image, Path) and is_image(found.image)
        suffix = found.image.suffix if copied else ".jpg"
        with self._ledger.writing(f"{IMAGES}/{stem}{suffix}", source) as path:
            if copied:
                shutil.copyfile(found.image, path)
            else:
                Image.fromarray(data.decode(found.image)).save(path, quality=QUALITY)
        one, name = _labelled(found, path), f"{LABELS[self._format]}/{stem}"
        if self._format == "yolo":
            self._ledger.write(f"{name}.txt", writers.yolo_text(one), source)
        else:
            self._ledger.write(f"{name}.xml", writers.voc_xml(one, self._classes), source)


def _labelled(found: Prediction, image: Path) -> writers.Labelled:
    return writers.Labelled(image, found.size, found.boxes, found.class_ids)


def _tidy(stem: str) -> str:
    """A stem that readers keep as it is, with room for suffixes and unlike a drawn copy's."""
    stem = "".join(
        x if x.isprintable() and x != "\\" else "_" for x in stem.replace(DRAWN, "-drawn")
    )
    return stem.encode()[:LONGEST_STEM].decode(errors="ignore").strip(". ") or "_"


def _key(stem: str) -> str:
    """Some file systems ignore case, and how an accent is stored."""
    return unicodedata.normalize("NFC", stem).casefold()
