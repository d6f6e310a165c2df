"""Create ML, Hugging Face's imagefolder, KITTI and DOTA, and what they share with the rest."""

import json

import pytest

from detect.data import read
from tests.data import make
from tests.data.make import OTHER, SCENE, expect, refused

every_format = pytest.mark.parametrize("write", make.MORE_FORMATS)


@every_format
def test_split_folders_read_as_written(write, tmp_path):
    scenes = {"train": {**SCENE, "empty": []}, "valid": {"x y": [("hot dog", 4, 4, 14, 24)]}}
    for split, scene in scenes.items():
        write(tmp_path / split, scene)
    dataset = read(tmp_path)
    assert make.scenes_of(dataset) == scenes
    assert dataset.format == ("csv" if write is make.retinanet else write.__name__)
    assert dataset.findings.notes == {"empty_labels": 1}


@every_format
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_one_file_may_be_the_source(write, ending, tmp_path):
    [path] = make.label_files(write(tmp_path, {"a": SCENE["a"]}))
    path.write_bytes(path.read_bytes().decode().replace("\n", ending).encode("utf-8-sig"))
    assert make.scenes_of(read(path)) == {"all": {"a": SCENE["a"]}}


def test_createml_with_apples_keys(tmp_path):
    [path] = make.label_files(make.createml(tmp_path))
    make.edit(path, '"image"', '"imagefilename"')
    make.edit(path, '"annotations"', '"annotation"')
    expect(tmp_path)
    make.edit(path, '"x": 12.0', '"x": null')
    refused(tmp_path, "annotation 1 of b.jpg: x is missing")


def test_createml_with_a_file_for_each_image_takes_no_split_from_their_names(tmp_path):
    scene = {"test_1": SCENE["a"], "train": SCENE["b"]}
    for stem, objects in scene.items():
        make.createml(tmp_path, {stem: objects})
        (tmp_path / "_annotations.createml.json").rename(tmp_path / f"{stem}.json")
    expect(tmp_path, scene)


def with_metadata(folder, *objects):
    lines = ""
    for n, value in enumerate(objects):
        make.image(folder / f"shelf{n}/{n}.jpg")
        lines += json.dumps({"file_name": f"shelf{n}/{n}.jpg", "objects": value}) + "\n\n"
    return make.write(folder / "metadata.jsonl", lines).parent


def test_imagefolder_numbers_its_classes_and_its_subfolders_are_none(tmp_path):
    box = [10, 5, 20, 20]
    with_metadata(tmp_path, {"bbox": [box], "category": [10]}, [{"bbox": box, "label": 2}], None)
    scene = {"0": [("10", 10, 5, 30, 25)], "1": [("2", 10, 5, 30, 25)]}
    dataset = expect(tmp_path, scene, notes={"unnamed_classes": 2, "not_labelled": 1})
    assert dataset.classes == ("2", "10")
    make.write(tmp_path / "classes.txt", "\n".join("abcdefghijk"))
    assert make.scene_of(read(tmp_path).splits["all"])["0"] == [("k", 10, 5, 30, 25)]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ({"bbox": [[1, 2, 3, 4]], "categories": [0, 1]}, "as many"),
        ({"bbox": [[1, 2, 3, 4]]}, "no class"),
        ({"bbox": [[1, 2, 3]], "categories": [0]}, "bbox is [1, 2, 3]"),
    ],
)
def test_imagefolder_refuses_a_wrong_line(objects, cause, tmp_path):
    refused(with_metadata(tmp_path, {"bbox": []}, objects), "metadata.jsonl, line 3", cause)


def test_metadata_without_boxes_leaves_class_folders_alone(tmp_path):
    make.write(with_metadata(tmp_path, None, None) / "metadata.jsonl", '{"file_name": "a.jpg"}')
    assert read(tmp_path).classes == ("shelf0", "shelf1")


def test_kitti_as_it_is_published(tmp_path):
    for folder in ("training/image_2", "training/image_3", "testing/image_2"):
        make.images(tmp_path / folder, SCENE)
    make.kitti_labels(tmp_path / "training/label_2", {**SCENE, "b": [("DontCare", 1, 2, 9, 9)]})
    for stem in SCENE:
        make.write(tmp_path / f"training/calib/{stem}.txt", "P0:" + " 7.2e+02" * 12)
    dataset = read(tmp_path)
    assert make.scenes_of(dataset) == {"training": {**SCENE, "b": []}}
    assert dataset.splits["training"].pictures[0] == tmp_path / "training/image_2/a.jpg"
    assert dataset.findings.repairs == {"ignore_region": 1}
    for split, stems in {"train": "a\nb\n", "val": "c\n", "test": "a\nb\nc\n"}.items():
        make.write(tmp_path / f"ImageSets/{split}.txt", stems)
    assert {name: x.ids for name, x in read(tmp_path).splits.items()} == {
        "train": ["a", "b"],
        "val": ["c"],
    }
    assert read(tmp_path / "ImageSets/val.txt").splits["val"].ids == ["c"]


def test_kitti_with_numbers_for_classes_and_a_short_row(tmp_path):
    scene = {"a": [("3", 10, 5, 30, 25)]}
    expect(make.kitti(tmp_path, scene), scene)
    make.edit(tmp_path / "a.txt", "\n", "\n3 0 0 0 1 2 3 4\n")
    refused(tmp_path, "a.txt, line 2", "8 of the 15 values")


def test_a_polygon_of_seven_points_is_not_kitti(tmp_path):
    make.write(make.yolo(tmp_path, {"d": OTHER["d"]}) / "d.txt", "0 0 0 .5 0 1 0 1 .5 1 1 .5 1 0 1")
    expect(tmp_path, {"d": [("dog", 0, 0, 80, 50)]}, repairs={"shape_to_box": 1})


def test_dota_with_its_header_beside_a_data_yaml(tmp_path):
    make.image(tmp_path / "train/images/a.jpg")
    rows = "imagesource:Drone\ngsd:0.2\n12 5 30 8 28 25 10 22 ship 1\n1 1 9 1 9 9 1 9 van\n"
    make.write(tmp_path / "train/labelTxt/a.txt", rows)
    make.write(tmp_path / "data.yaml", "train: train/images\nnames: [ship, van]\n")
    samples = read(tmp_path).splits["train"]
    assert make.scene_of(samples) == {"a": [("ship", 10, 5, 30, 25), ("van", 1, 1, 9, 9)]}
    assert samples.difficult.tolist() == [True, False]
