from detect.data import check, choose_splits, read
from tests.data import make


def labels(samples):
    return {
        id_: samples.classes[x] for id_, x in zip(samples.ids, samples.image_labels, strict=True)
    }


def test_a_folder_for_each_class(tmp_path):
    for name in ("train/1.jpg", "train/old/2.png", "bus/1.jpg", "logo.png"):
        make.image(tmp_path / name)
    dataset = read(tmp_path)
    samples = dataset.splits["all"]
    assert labels(samples) == {"bus/1.jpg": "bus", "train/1.jpg": "train", "2": "train"}
    assert (len(samples.boxes), dataset.findings.counts) == (0, {"unlisted": 1})
    assert check(dataset)["splits"]["all"]["images_per_class"] == {"bus": 1, "train": 2}
    assert labels(read(tmp_path, classes=["bus"]).splits["all"]) == {"bus/1.jpg": "bus"}


def test_split_folders_above_the_classes(tmp_path):
    for name in ("train/cat/a.jpg", "train/dog/b.jpg", "val/dog/c.jpg", "test/d.jpg"):
        make.image(tmp_path / name)
    splits = choose_splits([read(tmp_path)])
    assert labels(splits.train) == {"a": "cat", "b": "dog"}
    assert (labels(splits.validation), splits.test) == ({"c": "dog"}, None)


def test_split_folders_alone_are_not_classes(tmp_path):
    for name in ("train/images/a.jpg", "val/b.jpg"):
        make.image(tmp_path / name)
    make.refused(tmp_path, "no annotations")


def test_a_third_folder_beside_two_splits_is_no_class(tmp_path):
    for name in ("train/cat/a.jpg", "train_night/dog/b.jpg", "val/dog/c.jpg"):
        make.image(tmp_path / name)
    splits = {name: labels(samples) for name, samples in read(tmp_path).splits.items()}
    assert splits == {"train": {"a": "cat"}, "val": {"c": "dog"}, "other": {"b": "dog"}}
