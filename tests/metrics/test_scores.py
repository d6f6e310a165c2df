import json

import numpy as np
import pytest

from detect.data import Samples
from detect.errors import UserError
from detect.metrics import METRICS, Results, describe, score

TRUTH = Samples.from_lists(
    ["cat", "absent", "dog"],
    ["x", "empty", "y"],
    None,
    [(99, 99)] * 3,
    [[(0, 0, 9, 9), (5, 5, 50, 50)], [], [(1, 2, 3, 4)]],
    [[0, 2], [], [0]],
)
PERFECT = Results(TRUTH.rows, TRUTH.boxes.astype(np.float32), np.ones(3), TRUTH.labels)


@pytest.mark.parametrize("metric", [name for name in METRICS if name != "top1"])
@pytest.mark.parametrize(("results", "value"), [(PERFECT, 1), (Results([], [], [], []), 0)])
def test_the_ground_truth_scores_one_and_nothing_scores_zero(metric, results, value):
    scores = json.loads(json.dumps(score(metric, TRUTH, results), allow_nan=False))
    assert scores["per_class"] == pytest.approx({"cat": value, "absent": None, "dog": value})
    assert (scores["map"], scores["recall"]) == pytest.approx((value, value))
    assert scores["metric"] == metric


@pytest.mark.parametrize("metric", [name for name in METRICS if name != "top1"])
def test_a_split_with_no_boxes_scores_zero(metric):
    scores = score(metric, TRUTH.take([1]), PERFECT._replace(rows=np.zeros(3, int)))
    assert (scores["map"], set(scores["per_class"].values())) == (0, {None})


@pytest.mark.parametrize(("metric", "words"), [("voc07", "11-point"), ("coco", "0.5 to 0.95")])
def test_the_table_names_its_protocol(metric, words):
    title, *lines = describe(score(metric, TRUTH, PERFECT)).splitlines()
    rows = [line.split() for line in lines]
    assert words in title
    assert ["absent", "absent"] in rows and ["AP" if metric == "coco" else "mAP", "1.0000"] in rows
    assert (["AP50", "1.0000"] in rows) == (metric == "coco")


def test_mistakes_are_refused():
    with pytest.raises(UserError, match="Did you mean voc07"):
        score("voc2007", TRUTH, PERFECT)
    with pytest.raises(UserError, match="labels must be from 0 to 2"):
        score("voc", TRUTH, PERFECT._replace(labels=PERFECT.labels + 1))
