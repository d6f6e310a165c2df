"""Prepared TensorFlow Datasets with boxes (`voc`, `coco`) or labels (`imagenet2012`).

Nothing is downloaded, and TensorFlow is not needed.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from detect.common.progress import track
from detect.data.classes import COCO_IDS, class_name
from detect.data.images import read_header
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import Object, RawDataset, RawImage, Units
from detect.data.names import stem_of
from detect.data.readers.records import FORMATS, Address, RecordFile
from detect.data.samples import Id
from detect.errors import UserError

MARKER = "dataset_info.json"

_NAME_FEATURES = ("image/filename", "file_name")
_SAMPLE_SIZE = 200  # Records are shuffled, so this many show whether a test split has labels.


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


def read(name: str, findings: Findings) -> RawDataset:
    """Reads `set[/config][:version]` under `TFDS_DATA_DIR`, or a prepared set's folder."""
    info = _info(_locate(name))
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
        sample = islice(_read_split(info, split, classes), _SAMPLE_SIZE)
        if "test" in split and not any(raw.objects or raw.label for raw in sample):
            findings.add("unlabelled_split", f"tfds:{name}, {split}")
            continue
        count = info.splits[split].num_examples
        raw_images = track(_read_split(info, split, classes), f"Reading {split} of {name}", count)
        dataset.images += sorted(raw_images, key=lambda raw: raw.id)
    if info.name == "voc" and info.config_name == "2007":
        dataset.metric = "voc07"
    if info.name == "coco":
        dataset.metric = "coco"
        ids: dict[str, Id] = dict(zip(classes, COCO_IDS, strict=False))  # TFDS drops them.
        dataset.category_ids = {raw.origin: ids for raw in dataset.images}
    return dataset


def _locate(name: str) -> Any:
    """Returns the folder of the newest prepared version."""
    from etils import epath

    if (epath.Path(name) / MARKER).exists():
        return epath.Path(name)
    root = epath.Path(os.environ.get("TFDS_DATA_DIR") or Path.home() / "tensorflow_datasets")
    base, _, version = name.partition(":")

    def versions(folder: Any) -> list[Any]:
        paths = [path for path in folder.iterdir() if re.fullmatch(r"\d+\.\d+\.\d+", path.name)]
        paths = [path for path in paths if (path / MARKER).exists() and version in ("", path.name)]
        return sorted(paths, key=lambda path: [*map(int, path.name.split("."))])

    if base and (folder := root.expanduser() / base).is_dir():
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


def _read_split(info: Any, split: str, classes: list[str]) -> Iterator[RawImage]:
    kind = info.file_format.value if info.file_format else "tfrecord"
    if kind not in FORMATS:
        raise UserError(f"{info.data_dir}: is in {kind}. Prepare it as {' or '.join(FORMATS)}.")
    for shard, path in enumerate(info.splits[split].filepaths):
        if not path.exists():
            raise UserError(f"{path}: this shard is missing. Prepare the set again.")
        file, origin = FORMATS[kind](path), str(path)
        for index, (address, data) in enumerate(file.scan()):
            features = _features(data, file)
            names = [name for key in _NAME_FEATURES for name in features[key].bytes_list.value]
            name = names[0].decode() if names else f"{split}-{shard:05}-{index:06}"
            id_ = next(iter(features["image/id"].int64_list.value), stem_of(name))
            raw = RawImage(id_, origin, name, splits=(split,), image=TfdsImage(file, address, name))
            raw.units = Units.VOC if info.name == "voc" else Units.PIXELS
            label = next(iter(features["label"].int64_list.value), -1)
            with suppress(UserError):  # It is refused later, with every other broken image.
                raw.header = read_header(features["image"].bytes_list.value[0])
                raw.size = raw.header.stored_size
                raw.objects = _objects(features, raw.size, classes, label)
            if "objects/bbox" not in features and label >= 0:
                raw.label = classes[label]
            yield raw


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
