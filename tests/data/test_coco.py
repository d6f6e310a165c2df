import json

import pytest

from detect.data import read
from tests.data import make
from tests.data.make import OTHER, SCENE, expect, refused


@pytest.fixture
def document():
    return make.coco_document()


@pytest.mark.parametrize("ids", [(0, 5, 20180000001), ("x", "y", "z"), ("7", 8, 9.0)])
def test_ids_of_any_kind_are_kept(ids, document, tmp_path):
    for image, id_ in zip(document["images"], ids, strict=True):
        image["id"] = id_
    for annotation in document["annotations"]:
        id_ = ids[annotation["image_id"] - 1]
        annotation["image_id"] = {"7": 7, 8: "8"}.get(id_, id_)
        annotation["category_id"] = str(annotation["category_id"])
        annotation["id"] = 0
    assert expect(make.coco(tmp_path, document=document)).splits["all"].ids == list(ids)


def test_splits_may_number_their_categories_differently(tmp_path):
    document = make.coco_document(OTHER)
    document["categories"] = [{"id": 9, "name": "cat"}, {"id": 0, "name": "dog"}]
    for annotation in document["annotations"]:
        annotation["category_id"] = {1: 9, 2: 0}[annotation["category_id"]]
    make.coco(tmp_path / "train")
    make.coco(tmp_path / "val", OTHER, document)
    dataset = read(tmp_path)
    assert make.scenes_of(dataset) == {"train": SCENE, "val": OTHER}
    assert dataset.classes == ("cat", "dog")
    assert dataset.splits["val"].category_ids == {"cat": 9, "dog": 0}


def test_crowds_areas_and_unused_categories(document, tmp_path):
    document["annotations"][0] |= {"iscrowd": 1, "area": 77, "segmentation": {"counts": "x"}}
    document["categories"].insert(0, {"id": 10, "name": "unused", "supercategory": "unused"})
    samples = expect(make.coco(tmp_path, document=document)).splits["all"]
    assert samples.classes == ("cat", "dog", "unused")
    assert samples.crowd.tolist() == [True, False, False, False]
    assert samples.areas.tolist() == [77, 1050, 600, 800]


@pytest.mark.parametrize("name", ["pets", "cat"])
def test_a_pure_supercategory_is_not_a_class(name, document, tmp_path):
    for category in document["categories"]:
        category["supercategory"] = name
    document["categories"].insert(0, {"id": 0, "name": name, "supercategory": "none"})
    samples = expect(make.coco(tmp_path, document=document)).splits["all"]
    assert (samples.classes, samples.category_ids) == (("cat", "dog"), {"cat": 1, "dog": 2})


def test_a_polygon_replaces_a_missing_box(document, tmp_path):
    document["annotations"][0] |= {"bbox": [], "segmentation": [[10, 9, 30, 5], [20, 25, 11, 6]]}
    expect(make.coco(tmp_path, document=document), repairs={"shape_to_box": 1})


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("annotations", {"image_id": 99}, "annotation 2 (id 2): image_id 99"),
        ("annotations", {"category_id": 99}, "annotation 2 (id 2): category_id 99"),
        ("annotations", {"bbox": [1, 2, 3]}, "annotation 2 (id 2): bbox is [1, 2, 3]"),
        ("annotations", {"bbox": [1, 2, None, 4]}, "the width is missing"),
        ("images", {"id": "1"}, "id 1 is used twice"),
        ("images", {"file_name": None}, 'item 2 of "images" has no "file_name"'),
        ("categories", {"id": 1}, "id 1 is used twice"),
    ],
)
def test_inconsistent_records_are_refused(key, change, cause, document, tmp_path):
    document[key][1] |= change
    refused(make.coco(tmp_path, document=document), "_annotations.coco.json", cause)


def test_the_official_layout(tmp_path):
    scenes = {"train": SCENE, "val": {"a": OTHER["d"]}}
    for split, scene in scenes.items():
        make.images(tmp_path / f"{split}2017", scene)
        for task in ("instances", "person_keypoints", "captions"):
            path = tmp_path / f"annotations/{task}_{split}2017.json"
            make.write(path, json.dumps(make.coco_document(scene)))
    make.images(tmp_path / "test2017", OTHER)
    dataset = read(tmp_path)
    assert make.scenes_of(dataset) == scenes
    assert dataset.splits["val"].pictures == [tmp_path / "val2017/a.jpg"]
    alone = read(tmp_path / "annotations/instances_val2017.json")
    assert alone.splits["all"].pictures == [tmp_path / "val2017/a.jpg"]


def test_a_missing_image_is_not_replaced_by_one_of_the_same_name(document, tmp_path):
    document["images"][0]["file_name"] = "x/b.jpg"
    document["images"][1]["file_name"] = "y/b.jpg"
    make.write(tmp_path / "coco.json", json.dumps(document))
    make.images(tmp_path / "images/y", ["b", "c"])
    expect(tmp_path, {"b": SCENE["b"], "c": SCENE["c"]}, repairs={"missing_picture": 1})
    (tmp_path / "images/y").rename(tmp_path / "y")
    expect(tmp_path, {"b": SCENE["b"], "c": SCENE["c"]}, repairs={"missing_picture": 1})


def test_two_files_on_the_same_images_are_refused(document, tmp_path):
    copy = make.write(make.coco(tmp_path) / "copy.json", json.dumps(document))
    refused(tmp_path, copy, "_annotations.coco.json", "both label")
    expect(copy)


def test_a_box_turns_by_its_rotation_unless_it_belongs_to_a_mask(document, tmp_path):
    for annotation in document["annotations"][1:3]:
        annotation["attributes"] = {"occluded": False, "rotation": 270.0}
    document["annotations"][1]["segmentation"] = [[40, 10, 70, 10, 70, 45]]
    document["annotations"][2] |= {"bbox": [10, 20, 30, 10], "segmentation": []}
    scene = {**SCENE, "b": [("dog", 20, 10, 30, 40)]}
    expect(make.coco(tmp_path, document=document), scene, repairs={"shape_to_box": 1})


@pytest.mark.parametrize(
    ("count", "more", "objects"),
    [(1, {"attributes": {"occluded": False}}, 1), (3, {}, 3), (2, {}, 0)],
)
def test_masks_flagged_as_crowds_are_objects_from_cvat_or_in_the_majority(
    count, more, objects, document, tmp_path
):
    for annotation in document["annotations"][:count]:
        annotation |= {"iscrowd": 1, "segmentation": {"counts": [9, 4], "size": [50, 80]}, **more}
    repairs = {"crowd_to_object": objects} if objects else {}
    dataset = expect(make.coco(tmp_path, document=document), repairs=repairs)
    assert dataset.splits["all"].crowd.sum() == count - objects


def test_a_region_to_ignore_is_a_crowd(document, tmp_path):
    document["annotations"][0]["ignore"], document["annotations"][1]["ignore"] = 0, 1
    samples = expect(make.coco(tmp_path, document=document)).splits["all"]
    assert samples.crowd.tolist() == [False, True, False, False]
