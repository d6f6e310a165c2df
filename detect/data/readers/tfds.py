"""Prepared TensorFlow Datasets with boxes (`voc`, `coco`) or labels (`imagenet2012`).

Nothing is downloaded, and TensorFlow is not needed.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detect.common import gcs
from detect.common.progress import track
from detect.data.classes import COCO_IDS, class_name
from detect.data.images import ImageBytes, read_header
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawDataset, RawImage, Units
from detect.data.ingest.repair import build_splits
from detect.data.names import role, stem_of
from detect.data.readers.records import FORMATS, Address, ArrayRecordFile, RecordFile
from detect.data.samples import Id, Samples
from detect.data.streaming import Skeletons
from detect.errors import UserError

MARKER = "dataset_info.json"

_NAME_FEATURES = ("image/filename", "file_name")
_SAMPLE_SIZE = 200  # Records are shuffled, so this many show whether a test split has labels.
_STAND_INS = 2000  # The records of a deferred split that its statistics are taken from.


@dataclass(frozen=True, slots=True)
class TfdsImage:
    """The image in one record."""

    file: RecordFile
    address: Address
    name: str

    def read_bytes(self) -> bytes:
        return _features(self.file.read(self.address), self.file)["image"].bytes_list.value[0]

    def __str__(self) -> str:
        return f"{self.file.path} ({self.name})"

    @property
    def remote(self) -> gcs.Object | None:
        return self.file.remote


class _Shard(NamedTuple):
    """One file of a split, with what it takes to understand its records."""

    file: RecordFile
    number: int
    split: str
    classes: list[str]
    units: Units

    def parse(self, index: int, address: Address, data: bytes) -> tuple[RawImage, bytes]:
        """Returns a record's annotations, and its encoded image."""
        features = _features(data, self.file)
        names = [name for key in _NAME_FEATURES for name in features[key].bytes_list.value]
        name = names[0].decode() if names else f"{self.split}-{self.number:05}-{index:06}"
        id_ = next(iter(features["image/id"].int64_list.value), stem_of(name))
        raw = RawImage(id_, self.file.path, name, units=self.units, splits=(self.split,))
        raw.image, content = (
            TfdsImage(self.file, address, name),
            features["image"].bytes_list.value[0],
        )
        label = next(iter(features["label"].int64_list.value), -1)
        with suppress(UserError):  # It is refused later, with every other broken image.
            raw.header = read_header(content)
            raw.size = raw.header.stored_size
            raw.objects = _objects(features, raw.size, self.classes, label)
        if "objects/bbox" not in features and label >= 0:
            raw.label = self.classes[label]
        return raw, content


@dataclass(frozen=True, slots=True)
class DeferredRecord:
    """A record of an ArrayRecord file, of which nothing has been read."""

    shard: _Shard
    index: int
    is_unchecked = True

    def __str__(self) -> str:
        return f"{self.shard.file.path} (record {self.index})"

    @property
    def remote(self) -> gcs.Object | None:
        return self.shard.file.remote

    @property
    def md5(self) -> bytes:
        """That of its name stands in for that of its image."""
        name = f"{Path(self.shard.file.path).name} {self.index}"
        return hashlib.md5(name.encode(), usedforsecurity=False).digest()

    def read_bytes(self) -> bytes:
        return TfdsImage(self.shard.file, (self.index,), "").read_bytes()

    def load(self) -> Samples:
        """Reads and repairs it."""
        shard, address, findings = self.shard, (self.index,), Findings()
        raw, content = shard.parse(self.index, address, shard.file.read(address))
        raw.image = ImageBytes(str(raw.image), content)
        raw.header = raw.header or read_header(raw.image)
        dataset = RawDataset("tfds", [raw], shard.classes)
        splits = build_splits(dataset, findings, subset=None, size_mismatch="refuse")[1]
        if findings.errors:
            raise UserError(findings.errors[0])
        return splits[shard.split]


def read(folder: Path, skeletons: Skeletons, findings: Findings, most_read: float) -> RawDataset:
    """Reads a prepared set's folder.

    If there is a validation split, a training split of more than `most_read` records in ArrayRecord
    is deferred.
    """
    info = _info(folder)
    name = info.full_name.rpartition("/")[0]
    features = info.features
    fields = {*features["objects"].keys()} if "objects" in features else set()
    has_box_labels = {"bbox", "label"} <= fields
    if "image" not in features or not (has_box_labels or "label" in features):
        raise UserError(
            f"tfds:{name} has the features {', '.join(features.keys())}, but needs image and "
            "either objects (with bbox and label) or label."
        )
    label = features["objects"]["label"] if has_box_labels else features["label"]
    classes = [class_name(text) for text in label.names]
    dataset = RawDataset("tfds", [], classes)
    for split in info.splits:
        shards, count = _shards(info, split, classes, skeletons), info.splits[split].num_examples
        sample = islice(_scan(shards), _SAMPLE_SIZE)
        if "test" in split and not any(raw.objects or raw.label for raw in sample):
            findings.add("unlabelled_split", f"tfds:{name}, {split}")
            continue
        can_wait = split == "train" and "val" in map(role, info.splits) and count > most_read
        if can_wait and isinstance(shards[0].file, ArrayRecordFile):
            lengths = zip(shards, info.splits[split].shard_lengths, strict=True)
            dataset.deferred[split] = [DeferredRecord(x, i) for x, n in lengths for i in range(n)]
            findings.add("unchecked", f"tfds:{name}, {split}", count)
            count = min(count, _STAND_INS)
        raw_images = track(islice(_scan(shards), count), f"Reading {split} of {name}", count)
        dataset.images += sorted(raw_images, key=lambda raw: raw.id)
    if info.name == "voc" and info.config_name == "2007":
        dataset.metric = "voc07"
    if info.name == "coco":
        dataset.metric = "coco"
        ids: dict[str, Id] = dict(zip(classes, COCO_IDS, strict=False))  # TFDS drops them.
        dataset.category_ids = {raw.origin: ids for raw in dataset.images}
    return dataset


def locate(name: str) -> Any:
    """Returns the folder of `set[/config][:version]` under `TFDS_DATA_DIR`, or a folder itself."""
    if (gcs.path(name) / MARKER).exists():
        return gcs.path(name)
    root = gcs.path(os.path.expanduser(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"))  # noqa: PTH111
    base, _, version = name.partition(":")

    def versions(folder: Any) -> list[Any]:
        paths = [path for path in folder.iterdir() if re.fullmatch(r"\d+\.\d+\.\d+", path.name)]
        paths = [path for path in paths if (path / MARKER).exists() and version in ("", path.name)]
        return sorted(paths, key=lambda path: [*map(int, path.name.split("."))])

    if base and (folder := root / base).is_dir():
        configs = [path for path in (folder, *folder.iterdir()) if path.is_dir() and versions(path)]
        if len(configs) == 1:
            return versions(configs[0])[-1]
        if configs:
            choices = ", ".join(sorted(f"tfds:{base}/{path.name}" for path in configs))
            raise UserError(f"tfds:{name} is prepared in several configs. Give one of {choices}.")
    raise UserError(
        f"tfds:{name} is not prepared under {root}, and is not downloaded automatically. Set "
        "TFDS_DATA_DIR to where it is, or download and prepare it with\n"
        "    pip install tensorflow importlib_resources\n"
        f'    python -c "import tensorflow_datasets as tfds; '
        f"tfds.builder('{name}').download_and_prepare()\"\n"
        "If the download fails, give --data the folder of the original files."
    )


def _info(folder: Any) -> Any:
    from unittest import mock

    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    # Otherwise TFDS may look in its own buckets for metadata and for community data sets.
    gcs_utils._is_gcs_disabled = True
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    # TFDS would import the module of any feature class that the folder's files name.
    features = tfds.features.FeatureConnector

    def known_class(name: str) -> type:
        if name not in features._registered_features:
            raise UserError(f"the feature {name} is not one of TFDS's own, and is not imported")
        return features._registered_features[name]

    try:
        with mock.patch.object(features, "cls_from_name", staticmethod(known_class)):
            return tfds.builder_from_directory(str(folder)).info
    except Exception as error:  # TFDS and protobuf raise many kinds, with no common base.
        raise UserError(f"{folder}: TFDS cannot open it ({error}).") from None


def _features(data: bytes, file: RecordFile) -> Mapping[str, Any]:
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        return tf_example_pb2.Example.FromString(data).features.feature
    except DecodeError:
        raise UserError(f"{file.path}: a record is damaged. Prepare the set again.") from None


def _shards(info: Any, split: str, classes: list[str], skeletons: Skeletons) -> list[_Shard]:
    kind = info.file_format.value if info.file_format else "tfrecord"
    if kind not in FORMATS:
        raise UserError(f"{info.data_dir}: is in {kind}. Prepare it as {' or '.join(FORMATS)}.")
    shards, units = [], Units.VOC if info.name == "voc" else Units.PIXELS
    for number, path in enumerate(map(Path, info.splits[split].filepaths)):
        if not path.exists():
            raise UserError(f"{path}: this shard is missing. Prepare the set again.")
        remote = skeletons.objects.get(str(path))
        file = FORMATS[kind](remote.url if remote else str(path), remote)
        shards.append(_Shard(file, number, split, classes, units))
    return shards


def _scan(shards: list[_Shard]) -> Iterator[RawImage]:
    for shard in shards:
        for index, record in enumerate(shard.file.scan()):
            yield shard.parse(index, *record)[0]


def _objects(
    features: Mapping[str, Any], size: tuple[int, int], classes: list[str], image_label: int
) -> list[Object]:
    """Converts TFDS's normalised, y-first boxes back to the numbers in the original files.

    Boxes with no labels of their own take the image's.
    """
    if "objects/bbox" not in features:
        return []
    count = len(features["objects/bbox"].float_list.value) // 4 if image_label >= 0 else 0
    if not (labels := features["objects/label"].int64_list.value or [image_label] * count):
        return []
    fractions = np.reshape(features["objects/bbox"].float_list.value, (-1, 4))
    boxes = (fractions * (size * 2))[:, [1, 0, 3, 2]].round(3)  # float32 holds no more.
    flags_and_areas = (
        features[f"objects/{name}"].int64_list.value or [0] * len(labels)
        for name in ("is_difficult", "is_crowd", "area")
    )
    columns = zip(labels, boxes.tolist(), *flags_and_areas, strict=True)
    return [
        Object(classes[label], tuple(box), None, bool(difficult), bool(crowd), area)
        for label, box, difficult, crowd, area in columns
    ]
