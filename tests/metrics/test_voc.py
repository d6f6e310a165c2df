import json
from dataclasses import replace

import numpy as np
import pytest

from detect.data import Samples, evaluation_split, read, read_detections
from detect.metrics import Results, score
from tests.metrics.scenes import random_case


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def oracle(metric, truth, results, label):
    """Computes one class's AP and recall, one detection at a time."""
    total = sum((truth.labels == label) & ~truth.difficult)
    taken, false_positives, curve = set(), 0, []
    for k in sorted(np.flatnonzero(results.labels == label), key=lambda k: -results.scores[k]):
        in_image = range(truth.offsets[results.rows[k]], truth.offsets[results.rows[k] + 1])
        overlaps = {
            j: iou(results.boxes[k], truth.boxes[j]) for j in in_image if truth.labels[j] == label
        }
        best = max(overlaps, key=overlaps.get, default=None)
        matched = best is not None and overlaps[best] >= 0.5
        if matched and truth.difficult[best]:
            continue
        if matched and best not in taken:
            taken.add(best)
        else:
            false_positives += 1
        curve.append((len(taken) / total, len(taken) / (len(taken) + false_positives)))
    levels = [n * 0.1 for n in range(11)] if metric == "voc07" else np.arange(1, total + 1) / total
    best = [max((p for r, p in curve if r >= level), default=0) for level in levels]
    return np.mean(best), len(taken) / total


@pytest.mark.parametrize("metric", ["voc07", "voc"])
@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_a_loop(metric, seed):
    truth, results = random_case(seed, difficult=0.2)
    precisions, recalls = zip(*(oracle(metric, truth, results, x) for x in range(3)), strict=True)
    scores = score(metric, truth, results)
    assert list(scores["per_class"].values()) == pytest.approx([*precisions, None])
    assert (scores["map"], scores["recall"]) == pytest.approx(
        (np.mean(precisions), np.mean(recalls))
    )


def row_of_four():
    boxes = [(x, 0, x + 10, 10) for x in (0, 20, 40, 60)]
    return Samples.from_lists(["x"], [1], None, [(99, 99)], [boxes], [[0] * 4])


def detections(*boxes):
    zeros = np.zeros(len(boxes), int)
    return Results(zeros, np.array(boxes), -np.arange(len(boxes)), zeros)


@pytest.mark.parametrize(
    ("metric", "ap"), [("voc07", 0.563636), ("voc", 0.566667), ("coco", 0.570957)]
)
def test_alternating_true_and_false_positives(metric, ap):
    truth, miss = row_of_four(), (0, 50, 10, 60)
    results = detections(truth.boxes[0], miss, truth.boxes[1], miss, truth.boxes[2])
    scores = score(metric, truth, results)
    assert (scores["map"], scores["recall"]) == pytest.approx((ap, 0.75), abs=1e-6)


def test_a_detection_inside_a_crowd_is_ignored_unless_it_matches_a_box():
    truth = row_of_four()
    truth.boxes[0] = (0, 0, 35, 99)  # It covers the second box.
    truth = replace(truth, crowd=np.array([True, False, False, False]))
    results = detections((1, 50, 5, 55), (2, 60, 6, 65), (21, 0, 30, 10), *truth.boxes[2:])
    assert score("voc", truth, results)["map"] == 1


def test_published_scores_of_yolov2_on_voc2007(unpacked):
    folder = unpacked("voc07-metric")
    expected = json.loads((folder / "expected.json").read_bytes())
    dataset = read(folder / "VOC2007", pixels=False)
    _, truth = evaluation_split(dataset)
    results = read_detections(folder / "results", truth)
    scores = score(dataset.default_metric, truth, results)
    published = {name: values["ap11_published"] for name, values in expected["classes"].items()}
    assert scores["per_class"] == pytest.approx(published, abs=1e-12)
    assert scores["map"] == pytest.approx(0.721868, abs=1e-6)
    assert score("voc", truth, results)["map"] == pytest.approx(0.743876, abs=1e-6)
