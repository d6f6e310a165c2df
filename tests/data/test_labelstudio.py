import pytest

from detect.data import read
from tests.data import make
from tests.data.make import SCENE, expect, refused

INEXACT = {"inexact_name": 3}  # The images lack the prefix that an upload gave them.


@pytest.fixture
def tasks():
    return make.labelstudio_tasks()


def with_results(folder, tasks, *values):
    size = {"original_width": 80, "original_height": 50}
    tasks[1]["annotations"] = [{"result": [{"id": "r", "value": x, **size} for x in values]}]
    return make.labelstudio(folder, tasks=tasks)


@pytest.mark.parametrize(
    "url",
    [
        "/data/local-files/?d=shoot%201/a.jpg",
        "https://example.invalid/shoot%201/a.jpg?signature=x/y.png",
        "s3://bucket/shoot 1/a.jpg",
    ],
)
def test_an_image_is_found_by_the_end_of_its_url(url, tasks, tmp_path):
    tasks[0]["data"] = {"note": "hello", "photo": url}
    make.labelstudio(tmp_path, tasks=tasks)
    (tmp_path / "a.jpg").unlink()
    paths = [make.image(tmp_path / f"shoot {n}/a.jpg") for n in (1, 2)]
    assert read(tmp_path).splits["all"].pictures[0] == paths[0]


@pytest.mark.parametrize(
    "value",
    [
        {"x": 62.5, "y": 20, "width": 25, "height": 20, "rotation": 90, "rectanglelabels": ["x"]},
        {"x": 56.25, "y": 40, "radiusX": 12.5, "radiusY": 10, "rotation": 90, "labels": ["x"]},
        {"points": [[50, 20], [62.5, 30], [55, 60]], "polygonlabels": ["x"]},
    ],
)
def test_shapes_become_their_boxes_and_turn_in_pixels(value, tasks, tmp_path):
    scene = {**SCENE, "b": [("x", 40, 10, 50, 30)]}
    expect(with_results(tmp_path, tasks, value), scene, repairs=INEXACT | {"shape_to_box": 1})


def test_a_shape_its_label_and_its_notes_are_one_region(tasks, tmp_path):
    box = {"x": 2.5, "y": 6, "width": 25, "height": 60}
    point = {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]}
    values = box, box | {"labels": ["dog"]}, box | {"text": ["Rex"]}, {"choices": ["day"]}, point
    expect(with_results(tmp_path, tasks, *values), repairs=INEXACT | {"shape_without_area": 1})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"x": 1, "y": 1, "width": 9, "height": 9}, "no label"),
        ({"x": "left", "y": 1, "width": 9, "height": 9, "labels": ["dog"]}, "x is 'left'"),
        ({"format": "rle", "rle": [0, 1], "brushlabels": ["dog"]}, "brush mask"),
    ],
)
def test_a_region_that_is_no_box_is_refused(value, cause, tasks, tmp_path):
    refused(with_results(tmp_path, tasks, value), "project-3.json, task 2", cause)


@pytest.mark.parametrize("annotations", [[], [{"was_cancelled": True, "result": []}]])
def test_a_task_that_nobody_finished_is_no_background(annotations, tasks, tmp_path):
    tasks[1] |= {"predictions": tasks[1]["annotations"], "annotations": annotations}
    tasks[2]["annotations"] = [{"result": []}]
    notes = {"not_labelled": 1, "empty_labels": 1}
    make.labelstudio(tmp_path, tasks=tasks)
    expect(tmp_path, {"a": SCENE["a"], "c": []}, repairs=INEXACT, notes=notes)


def test_the_ground_truth_wins_and_else_the_newest_annotation(tasks, tmp_path):
    tasks[0]["annotations"][0] |= {"created_at": "2021-03-01", "ground_truth": True}
    tasks[1]["annotations"][0] |= {"created_at": "2021-03-03"}
    for task in tasks[:2]:
        task["annotations"].append({"created_at": "2021-03-02", "result": []})
    expect(make.labelstudio(tmp_path, tasks=tasks), repairs=INEXACT, notes={"other_annotation": 2})


def test_json_min(tasks, tmp_path):
    records = []
    for task in tasks:
        [annotation] = task["annotations"]
        size = {"original_width": 80, "original_height": 50}
        regions = [result["value"] | size for result in annotation["result"]]
        records.append(task["data"] | {"id": task["id"], "tag": regions, "annotation_id": 1})
    expect(make.labelstudio(tmp_path, tasks=records), repairs=INEXACT)
    del records[1]["tag"], records[2]["tag"]
    records[2]["annotation_id"] = None
    dataset = read(make.labelstudio(tmp_path, tasks=records))
    assert make.scenes_of(dataset) == {"all": {"a": SCENE["a"], "b": []}}
