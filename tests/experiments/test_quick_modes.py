"""Every experiment, from its command line to its table."""

import runpy
import sys

import pytest

from detect.data import synthetic
from tests.compilation import repeat_first_weights
from tests.helpers import ROOT, write_voc

pytestmark = pytest.mark.slow

AS_VOC = dict(zip(synthetic.CLASSES, ("bird", "bus", "car", "cat", "dog", "person"), strict=True))


@pytest.fixture
def table_of(monkeypatch, capsys):
    """Runs a script in this process, and gives its table's rows by their first cell."""
    monkeypatch.syspath_prepend(ROOT / "experiments")
    repeat_first_weights(monkeypatch)

    def run(name, data, *words):
        words = f"--data={data}", *words
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        out, err = capsys.readouterr()
        assert ending.value.code == 0, err
        titles, _, *rows = ([cell.strip() for cell in x.split("|")[1:-1]] for x in out.splitlines())
        return {row[0]: dict(zip(titles, row, strict=True)) for row in rows}

    return run


def quick(workdir):
    return f"--workdir={workdir}", "--size=quick"


def all_ran(table):
    return all(row["Runs"] == "1" for row in table.values())


@pytest.mark.parametrize(
    ("name", "variant", "published"),
    [
        ("ssd_ablations", "Flips only", "0.655"),
        ("recipe", "yolov2_quick", None),
        ("published_voc", "ssd512_voc", "0.798"),
        ("published_coco", "yolov2_coco", "0.216"),
    ],
)
def test_sweeps_of_detectors(name, variant, published, table_of, photos, tmp_path):
    table = table_of(name, photos, *quick(tmp_path))
    assert all_ran(table) and table[variant].get("Published") == published
    columns = ["AP50", "AP"] if name in ("ssd_ablations", "published_coco") else ["mAP"]
    assert all(0 <= float(row[x]) <= 1 for row in table.values() for x in columns)


def test_the_path_to_yolov2_and_its_last_model_at_other_sizes(table_of, photos, tmp_path):
    path = table_of("yolo_path", photos, *quick(tmp_path))
    sizes = table_of("yolo_sizes", photos, *quick(tmp_path))
    assert all_ran(path) and len(path) == 6 and list(sizes) == ["32", "64", "96"]
    assert sizes["64"]["recall at any score"] == path["Multi-scale"]["recall at any score"]


def test_the_classifiers(table_of, class_folders, tmp_path):
    assert all_ran(table_of("published_imagenet", class_folders, *quick(tmp_path)))
    assert "darknet19_imagenet-seed0" in (tmp_path / "darknet19_448-seed0/config.json").read_text(
        "utf-8"
    )


def test_more_anchors_fit_better(table_of, photos):
    table = table_of("anchor_counts", photos, "-k", 1, 9)
    one, nine = (float(table[k]["1 - IoU"].split()[0]) for k in "19")
    assert one < nine and "published 0.609" in table["9"]["Picked"]


@pytest.fixture
def with_voc_names(tmp_path):
    folder = write_voc(tmp_path / "voc", {"train": 30, "test": 8}, synthetic.CLASSES)
    for file in folder.glob("Annotations/*.xml"):
        text = file.read_text("utf-8")
        for shape, name in AS_VOC.items():
            text = text.replace(f">{shape}<", f">{name}<")
        file.write_text(text, "utf-8")
    return folder


def test_weak_labels(table_of, with_voc_names, tmp_path):
    table = table_of("weak_labels", with_voc_names, *quick(tmp_path / "runs"))
    assert all_ran(table) and len(table) == 5
    assert {path.name for path in (tmp_path / "runs/data/labels").iterdir()} == {"bird", "bus"}


def test_weak_labels_keeps_its_data_on_a_bucket(table_of, with_voc_names, bucket, new_machine):
    bucket.store_folder("b/voc", with_voc_names)
    assert all_ran(table_of("weak_labels", "gs://b/voc", *quick("gs://b/runs"), "--only", "tree"))
    kept = bucket.objects["b/runs/data/boxes/ImageSets/Main/train.txt"].content.split()
    labelled = {name.rpartition("/")[2] for name in bucket.objects if "/data/labels/" in name}
    assert kept and labelled and len(kept) + len(labelled) == 30
