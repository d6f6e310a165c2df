"""Sets prepared by TFDS itself, with the features and conversions of its built-in builders."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from detect import metrics
from detect.data import Results, choose_splits, read
from detect.data.loader import Loader
from detect.data.readers import tfds as tfds_reader
from tests.data import make
from tests.data.make import HEIGHT, OTHER, SCENE, WIDTH, refused
from tests.helpers import python, read_metrics, train_command

pytest.importorskip("array_record", reason="TFDS prepares without TensorFlow only as ArrayRecord.")

SCENES = {"train": SCENE, "validation": {**OTHER, "f": []}, "test": {"g": []}}
NAMES = ["dog", "cat", *(f"class {n}" for n in range(78))]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    root = tmp_path_factory.mktemp("tfds")
    kinds, label = tfds.features, tfds.features.ClassLabel(names=NAMES)
    box = {"label": label, "bbox": kinds.BBoxFeature()}

    def objects(items, shift, **more):
        return [
            {
                "label": name,
                "bbox": kinds.BBox(
                    (y1 + shift) / HEIGHT, (x1 + shift) / WIDTH, y2 / HEIGHT, x2 / WIDTH
                ),
                **{key: values[n] for key, values in more.items()},
            }
            for n, (name, x1, y1, x2, y2) in enumerate(items)
        ]

    def prepare(set_name, config, features, example):
        class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
            name = set_name
            code_path = None  # There are no checksums to look for beside this file.
            VERSION = tfds.core.Version("5.0.0")
            BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=config)] if config else []

            def _info(self):
                described = kinds.FeaturesDict({"image": kinds.Image(), **features})
                return tfds.core.DatasetInfo(builder=self, features=described)

            def _split_generators(self, _):
                return {split: self._generate_examples(scene) for split, scene in SCENES.items()}

            def _generate_examples(self, scene):
                for stem, items in scene.items():
                    image = str(make.image(root / f"files/{stem}.jpg"))
                    yield stem, {"image": image, **example(stem, items)}

        options = tfds.download.DownloadConfig(try_download_gcs=False)
        Builder(data_dir=root, file_format="array_record").download_and_prepare(
            download_config=options
        )

    flags = {"is_truncated": np.bool_, "is_difficult": np.bool_}
    for year in ("2007", "2012"):
        prepare(
            "voc",
            year,
            {"image/filename": kinds.Text(), "objects": kinds.Sequence(box | flags)},
            lambda stem, items: {
                "image/filename": f"{stem}.jpg",
                "objects": objects(
                    items, 1, is_truncated=[True, False], is_difficult=[False, True]
                ),
            },
        )
    more = {"id": np.int64, "area": np.int64, "is_crowd": np.bool_}
    prepare(
        "coco",
        "2017",
        {
            "image/filename": kinds.Text(),
            "image/id": np.int64,
            "objects": kinds.Sequence(box | more),
        },
        lambda stem, items: {
            "image/filename": f"{stem}.jpg",
            "image/id": ord(stem),
            "objects": objects(items, 0, id=[1, 2], area=[70, 80], is_crowd=[False, True]),
        },
    )
    prepare(
        "imagenet2012",
        None,
        {"label": label, "file_name": kinds.Text()},
        lambda stem, items: {"label": items[0][0] if items else -1, "file_name": f"{stem}.JPEG"},
    )
    prepare(
        "stanford_dogs",
        None,
        {"label": label, "objects": kinds.Sequence({"bbox": kinds.BBoxFeature()})},
        lambda _, items: {
            "label": items[0][0] if items else -1,
            "objects": [{"bbox": item["bbox"]} for item in objects(items, 0)],
        },
    )
    return root


@pytest.fixture(autouse=True)
def data_dir(prepared, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared))


@pytest.fixture
def copy(prepared, tmp_path):
    return shutil.copytree(prepared / "voc/2007/5.0.0", tmp_path / "copy [1]")


def scenes(source):
    return make.scenes_of(read(source, pixels=False))


def test_voc_gives_the_boxes_of_the_original_files(tmp_path):
    original = read(make.devkit(tmp_path, train=SCENE)).splits["train"]
    dataset = read("tfds:voc/2007")
    train = dataset.splits["train"]
    assert train.ids == original.ids
    np.testing.assert_array_equal(train.boxes, original.boxes)
    np.testing.assert_array_equal(train.with_classes(original.classes).labels, original.labels)
    assert train.difficult.tolist() == [False, True, False, False]
    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(lambda image: image.read_bytes(), train.pictures * 20))
    assert contents == [path.read_bytes() for path in original.pictures] * 20
    assert (dataset.default_metric, read("tfds:voc/2012").default_metric) == ("voc07", "voc")
    assert "tensorflow" not in sys.modules


def test_coco_keeps_its_ids_crowds_and_areas():
    dataset = read("tfds:coco", pixels=False)
    train = dataset.splits["train"]
    assert make.scene_of(train) == {ord(stem): items for stem, items in SCENE.items()}
    assert train.crowd.tolist() == [False, True, False, False]
    assert train.areas.tolist() == [70, 80, 70, 70]
    assert [train.category_ids[NAMES[n]] for n in (0, 10, 11, 79)] == [1, 11, 13, 90]
    assert dataset.default_metric == "coco"


def test_imagenet_gives_labels():
    splits = choose_splits([read("tfds:imagenet2012:5.0.0")])
    assert [splits.train.classes[x] for x in splits.train.image_labels] == ["cat", "dog", "cat"]
    assert (splits.train.ids, len(splits.train.boxes), splits.test) == (["a", "b", "c"], 0, None)


def test_boxes_without_labels_take_that_of_their_image():
    expected = [[(items[0][0], *item[1:]) for item in items] for items in SCENE.values()]
    assert sorted(scenes("tfds:stanford_dogs")["train"].values()) == sorted(expected)


def test_a_split_without_labels_cannot_be_chosen():
    dataset = read("tfds:voc/2012")
    assert dataset.findings.notes["unlabelled_split"] == 1
    with pytest.raises(ValueError, match=r"No labelled split.*train, validation"):
        choose_splits([dataset], test_split="test")


def to_tfrecord(copy):
    from array_record.python.array_record_module import ArrayRecordReader
    from tensorboard.summary.writer.record_writer import RecordWriter

    for path in list(copy.glob("*.array_record-*")):
        with (copy / path.name.replace("array_record", "tfrecord")).open("wb") as file:
            for record in ArrayRecordReader(str(path)).read_all():
                RecordWriter(file).write(record)
        path.unlink()
    make.edit(copy / "dataset_info.json", '"array_record"', '"tfrecord"')


def test_tfrecord_reads_the_same_from_its_folder(copy):
    expected = scenes(copy)
    to_tfrecord(copy)
    assert scenes(copy) == expected == {"train": SCENE, "validation": SCENES["validation"]}
    assert (
        read(copy).splits["train"].pictures[1].read_bytes()
        == make.image(copy / "b.jpg").read_bytes()
    )
    [shard] = copy.glob("*train.tfrecord*")
    shard.write_bytes(shard.read_bytes()[:-100])
    refused(copy, shard, "truncated")


def test_damaged_and_missing_shards_are_refused(copy):
    [shard] = copy.glob("*train.array_record*")
    shard.write_bytes(shard.read_bytes()[:100])
    refused(copy, shard, "damaged")
    shard.unlink()
    refused(copy, shard, "missing")


BUILT_IN = "tensorflow_datasets.core.features.features_dict.FeaturesDict"
NESTED = {"features": {"image": {"pythonClassName": "planted.Feature", "tensor": {}}}}


@pytest.mark.parametrize(
    "features",
    [
        {"pythonClassName": "planted.Feature", "featuresDict": {}},
        {"pythonClassName": BUILT_IN, "featuresDict": NESTED},
        {"pythonClassName": BUILT_IN, "type": "planted.Feature", "content": {}},
        {
            "type": BUILT_IN,
            "proto_cls": "tensorflow_datasets.FeaturesDict",
            "content": json.dumps(NESTED),
        },
    ],
)
def test_metadata_cannot_import_a_module(features, copy, monkeypatch):
    make.write(copy / "planted.py", "raise SystemExit")
    monkeypatch.syspath_prepend(copy)
    make.write(copy / "features.json", json.dumps(features))
    refused(copy, "planted.Feature", "not imported")


def test_the_description_of_a_set_cannot_import_a_module(copy, monkeypatch):
    make.write(copy / "planted.py", "raise SystemExit")
    monkeypatch.syspath_prepend(copy)
    path = copy / "dataset_info.json"
    info = json.loads(path.read_bytes()) | {"moduleName": "planted.builder"}
    make.write(path, json.dumps(info))
    assert scenes(copy)["train"] == SCENE
    features = {"pythonClassName": BUILT_IN, "featuresDict": NESTED}
    make.write(path, json.dumps(info | {"features": features}))
    refused(copy, "planted.Feature", "not imported")


def test_nothing_is_downloaded(prepared):
    refused("tfds:coco/2014", prepared, "tfds.builder('coco/2014')", "the original files")
    refused("tfds:coco/2014", "pip install tensorflow importlib_resources")
    refused("tfds:voc", "tfds:voc/2007, tfds:voc/2012")


@pytest.mark.parametrize("name", ["tfds:coco", "tfds:imagenet2012"])
def test_a_deferred_split_gives_the_loader_the_same_examples(name, monkeypatch):
    monkeypatch.setattr(tfds_reader, "_STAND_INS", 1)
    deferred, whole = (
        read(name, check_images=False, defer=x).splits["train"] for x in (True, False)
    )
    assert len(deferred) == len(whole) and deferred.digest() != whole.digest()

    def examples(samples):
        loader = Loader(samples, lambda _, rows: rows, longest=32, capacity=3, seed=0)
        batch = loader(0, np.arange(3))
        batch = batch._replace(canvas=batch.canvas[:, :16])
        return sorted(
            b"".join(x[row].tobytes() for x in (*batch[:2], *batch.targets)) for row in range(3)
        )

    assert examples(deferred) == examples(whole)
    with pytest.raises(ValueError, match="read only as it is trained on"):
        metrics.score("coco", deferred, Results([], [], [], []))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["array_record", "tfrecord"])
def test_a_set_on_a_bucket_trains_as_it_does_on_disk(kind, bucket, prepared, tmp_path):
    folder = shutil.copytree(prepared / "coco", tmp_path / "sets/coco")
    if kind == "tfrecord":
        to_tfrecord(folder / "2017/5.0.0")
    bucket.store_folder("bkt/coco", folder)
    for name, root in {"disk": folder.parent, "bucket": "gs://bkt"}.items():
        words = train_command(
            "tfds:coco", tmp_path / name, **{"data.check_images": False, "data.deduplicate": False}
        )
        python("-m", "detect", *words, TFDS_DATA_DIR=str(root), XDG_CACHE_HOME=str(tmp_path))
    disk, remote = (
        [x["loss"] for x in read_metrics(tmp_path / name)] for name in ("disk", "bucket")
    )
    assert disk == remote and bucket.fetched("train." + kind + "-00000-of-00001")


@pytest.mark.slow
def test_a_failed_request_is_not_taken_for_damage(bucket, prepared):
    bucket.store_folder("bkt/coco", prepared / "coco/2017/5.0.0")
    failures = [404]  # That client gives up on this one at once.
    bucket.fault = lambda _, name: failures.pop() if failures and "array_record" in name else None
    python(
        "-c", "from detect import data; data.read('gs://bkt/coco')", XDG_CACHE_HOME=str(prepared)
    )
    assert not failures
