import json
from dataclasses import replace

import numpy as np
import pytest

from detect.data import Results, Samples, format_detections, read_detections
from detect.errors import UserError
from tests.data import make

TRUTH = replace(
    Samples.from_lists(
        ["dog", "hot_dog", "a/b"], ["my pic", 7], None, [(9, 9)] * 2, [[], []], [[], []]
    ),
    category_ids={"dog": 18, "hot_dog": 58, "left out": 60},
)
BOXES = np.array([[0, 1, 5.5, 6], [2, 2, 4, 8], [1, 1, 2, 2]])
RESULTS = Results(np.array([1, 0, 1]), BOXES, np.array([0.25, 1e-7, 0.9]), np.array([0, 1, 2]))


def write_detections(path, results, truth, format):
    for name, content in format_detections(results, truth, format).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)


def by_label(results):
    return sorted(zip(*(column.tolist() for column in results[::-1]), strict=True))


@pytest.mark.parametrize(("format", "name"), [("voc", "out"), ("coco", "out/results.json")])
@pytest.mark.parametrize("count", [0, 3])
def test_round_trip(format, name, count, tmp_path):
    results = Results(*(column[:count] for column in RESULTS))
    write_detections(tmp_path / name, results, TRUTH, format)
    assert by_label(read_detections(tmp_path / name, TRUTH)) == by_label(results)


def test_voc_files_count_pixels_from_one(tmp_path):
    write_detections(tmp_path, RESULTS, TRUTH, "voc")
    assert (
        tmp_path / "comp4_det_test_dog.txt"
    ).read_bytes().split() == b"7 0.25 1.0 2.0 5.5 6.0".split()
    alone = read_detections(tmp_path / "comp4_det_test_hot_dog.txt", TRUTH)
    assert by_label(alone) == by_label(RESULTS)[1:2]


@pytest.mark.parametrize(
    "classes", [("a/b", "a-b", "a-b~1"), ("Dog", "dog", "DOG"), ("tube", "test_tube", "x")]
)
def test_every_class_gets_a_voc_file_of_its_own(classes, tmp_path):
    truth = replace(TRUTH, classes=classes)
    assert len({name.lower() for name in format_detections(RESULTS, truth, "voc")}) == 3
    write_detections(tmp_path, RESULTS, truth, "voc")
    assert by_label(read_detections(tmp_path, truth)) == by_label(RESULTS)


def test_coco_results_carry_the_original_ids(tmp_path):
    write_detections(
        tmp_path / "x.json", RESULTS, TRUTH.with_classes(["Dog", "x", "hot_dog"]), "coco"
    )
    first, second, third = json.loads((tmp_path / "x.json").read_bytes())
    assert first == {"image_id": 7, "category_id": 18, "bbox": [0, 1, 5.5, 5], "score": 0.25}
    assert (second["image_id"], second["category_id"], third["category_id"]) == ("my pic", 61, 58)


def coco_text(**changes):
    return json.dumps(
        [{"image_id": "7", "category_id": 18, "bbox": [1, 1, 2, 2], "score": 1} | changes]
    )


def test_detections_of_an_excluded_class_are_dropped(tmp_path):
    path = make.write(tmp_path / "x.json", coco_text(category_id=60))
    assert len(read_detections(path, TRUTH).rows) == 0
    assert read_detections(make.write(path, coco_text()), TRUTH).rows.tolist() == [1]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("dog.txt", "7.jpg .5 1 1 2 2\n8 .5 1 1 2 2", "line 2: the split has no image 8"),
        ("dog.txt", "7 1 1 2 2", "line 1: expected"),
        ("dog.txt", "7 nan 1 1 2 2", "the score is 'nan'"),
        ("cow.txt", "", "no result files"),
        ("x.json", "{}", "are a list"),
        ("x.json", coco_text(category_id=0), "detection 1: category 0"),
        ("x.json", coco_text(bbox=[1]), "a bbox of four"),
    ],
)
def test_invalid_detections_are_refused(name, text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        read_detections(make.write(tmp_path / name, text), TRUTH)
