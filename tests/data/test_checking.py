import json
import shutil

from detect.data import check, describe, inspect, read
from tests.data import make
from tests.data.make import OTHER, SCENE


def test_the_report_counts_after_repairs(tmp_path):
    make.voc(tmp_path / "train", {**SCENE, "empty": [], "b": SCENE["b"] * 2})
    make.voc(tmp_path / "val", {**OTHER, "f": [("bird", 1, 2, 30, 40)]})
    make.edit(tmp_path / "train/a.xml", "<difficult>0", "<difficult>1")
    report = json.loads(json.dumps(check(read(tmp_path))))
    assert report["classes"] == ["bird", "cat", "dog"]
    assert report["splits"]["train"] == {
        "images": 4,
        "boxes": 4,
        "boxes_per_class": {"bird": 0, "cat": 2, "dog": 2},
        "background": 1,
        "difficult": 2,
        "crowd": 0,
        "most_boxes": 2,
    }
    assert (report["repairs"], report["notes"]) == ({"duplicate_box": 1}, {"empty_labels": 1})
    assert (report["untrained_classes"], report["overlap"], report["errors"]) == (["bird"], [], [])
    text = describe(report)
    assert ["boxes", "4", "3"] in [line.split() for line in text.splitlines()]
    for fragment in ("duplicate boxes", str(tmp_path / "train/b.xml"), "no example in training"):
        assert fragment in text


def test_overlap_means_the_same_bytes_or_roboflow_copies_and_not_the_same_name(tmp_path):
    make.voc(tmp_path / "train", {**SCENE, "p_jpg.rf.1f": SCENE["a"]})
    make.voc(tmp_path / "valid", {**OTHER, "a": SCENE["a"], "p_jpg.rf.2e": SCENE["a"]})
    shutil.copy(tmp_path / "valid/e.jpg", tmp_path / "valid/a.jpg")
    shutil.copy(tmp_path / "train/b.jpg", tmp_path / "valid/d.jpg")
    report = inspect(tmp_path)
    examples = [str(tmp_path / "valid" / name) for name in ("d.jpg", "p_jpg.rf.2e.jpg")]
    twins = [str(tmp_path / "train" / name) for name in ("b.jpg", "p_jpg.rf.1f.jpg")]
    expected = {"splits": ["train", "valid"], "images": 2, "examples": examples, "twins": twins}
    assert report["overlap"] == [expected]
    assert "in both train and valid" in describe(report)


def test_trainval_is_meant_to_overlap(tmp_path):
    make.devkit(tmp_path, train=SCENE, val=OTHER, trainval={**SCENE, **OTHER})
    assert inspect(tmp_path)["overlap"] == []


def test_refusals_are_reported_with_what_could_be_read(tmp_path):
    make.write(make.voc(tmp_path) / "a.xml", "<annotation>")
    make.write(tmp_path / "b.jpg", "")
    report = inspect(tmp_path)
    assert len(report["errors"]) == 2
    assert report["splits"]["all"]["boxes"] == 1
    assert all(error in describe(report) for error in report["errors"])
    assert "no such folder" in describe(inspect(tmp_path / "nowhere"))
