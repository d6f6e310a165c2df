from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect.data import format_detections, read, read_detections
from detect.metrics import score
from tests.metrics.scenes import random_case


def reference(truth, results_file):
    coco_truth = COCO()
    coco_truth.dataset = {
        "images": [{"id": id_} for id_ in truth.ids],
        "categories": [{"id": label + 1} for label in range(len(truth.classes))],
        "annotations": [
            {
                "id": k + 1,
                "image_id": truth.ids[truth.rows[k]],
                "category_id": truth.labels[k] + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": truth.areas[k],
                "iscrowd": truth.crowd[k],
            }
            for k, (x1, y1, x2, y2) in enumerate(truth.boxes)
        ],
    }
    coco_truth.createIndex()
    evaluation = COCOeval(coco_truth, coco_truth.loadRes(str(results_file)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@pytest.mark.parametrize("seed", range(6))
def test_agrees_with_pycocotools(seed, tmp_path, capfd):
    truth, results = random_case(seed, crowd=0.15)
    scores = score("coco", truth, results)
    assert capfd.readouterr().out == ""
    (tmp_path / "results.json").write_bytes(format_detections(results, truth, "coco")[""])
    expected = reference(truth, tmp_path / "results.json")
    np.testing.assert_allclose(scores["stats"], expected.stats, atol=1e-12)
    assert (scores["map"], scores["recall"]) == pytest.approx(expected.stats[[0, 8]].tolist())
    per_class = expected.eval["precision"][:, :, :3, 0, 2].mean(axis=(0, 1))
    assert list(scores["per_class"].values()) == pytest.approx([*per_class, None])


def test_difficult_boxes_count_as_crowds():
    truth, results = random_case(0, crowd=0.3)
    swapped = replace(truth, crowd=truth.difficult, difficult=truth.crowd)
    assert score("coco", swapped, results) == score("coco", truth, results)


def test_the_twelve_numbers_of_the_coco_example(reference_data):
    folder = reference_data / "coco-metric"
    dataset = read(folder / "instances_val2014_100.json", pixels=False)
    truth = dataset.splits["all"]
    results = read_detections(folder / "instances_val2014_fakebbox100_results.json", truth)
    scores = score(dataset.default_metric, truth, results)
    precisions = [0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363]
    recalls = [0.386813, 0.593680, 0.595353, 0.654764, 0.603130, 0.553744]
    assert scores["stats"] == pytest.approx(precisions + recalls, abs=1e-6)
    assert sum(value is not None for value in scores["per_class"].values()) == 70
