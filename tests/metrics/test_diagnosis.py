from dataclasses import replace

import numpy as np
import pytest

from detect import metrics
from detect.data import Samples
from detect.metrics import Results, voc
from detect.metrics.diagnosis import NO_CLASS, THRESHOLDS, Diagnosis, MatchType
from tests.metrics.scenes import random_case

CAT, DOG = 0, 1
NO_GAIN = dict.fromkeys(("wrong_class", "poor_box", "duplicate", "background", "missed"), 0.0)


def square(x):
    """Squares that are 5 apart have an IoU of 1/3, and those 10 apart do not touch."""
    return [x, 0, x + 10, 10]


def diagnose(objects, detections, **columns):
    """Diagnoses one image, from objects as (x, class) and detections as (x, class, score)."""
    boxes, labels = [square(x) for x, _ in objects], [label for _, label in objects]
    truth = Samples.from_lists(["cat", "dog"], ["a"], None, [(10, 200)], [boxes], [labels])
    truth = replace(truth, **{name: np.array(flags) for name, flags in columns.items()})
    xs, labels, scores = np.reshape(detections, (-1, 3)).T
    return Diagnosis.of(truth, Results(0 * xs, np.array([*map(square, xs)]), scores, labels))


@pytest.fixture
def one_of_each():
    objects = [(0, CAT), (20, DOG), (40, CAT), (60, DOG)]
    detections = [(100, DOG, 0.5), (0, CAT, 0.9), (1, CAT, 0.8), (20, CAT, 0.7), (45, CAT, 0.6)]
    return diagnose(objects, detections)


def test_each_detection_gets_its_match_type_and_its_object(one_of_each):
    expected = [
        MatchType.TRUE_POSITIVE,
        MatchType.DUPLICATE,
        MatchType.WRONG_CLASS,
        MatchType.POOR_BOX,
        MatchType.BACKGROUND,
    ]
    assert one_of_each.match_types.tolist() == expected
    assert one_of_each.truth_indices.tolist() == [0, 0, 1, 2, -1]
    assert one_of_each.undetected.tolist() == [False, True, True, True]


def test_confusions_at_two_thresholds(one_of_each):
    def table(threshold):
        return {(a, b): n for a, b, n in one_of_each.above(threshold).confusions().tolist()}

    both = {(CAT, CAT): 1, (CAT, NO_CLASS): 1}
    assert table(0.8) == both | {(DOG, NO_CLASS): 2}
    assert table(0.1) == both | {
        (DOG, CAT): 1,
        (DOG, NO_CLASS): 1,
        (NO_CLASS, CAT): 2,
        (NO_CLASS, DOG): 1,
    }


@pytest.mark.parametrize(
    ("error", "objects", "detections", "gain"),
    [
        # The cats' AP is 1/2, since a false one comes first, and the dogs' is 0.
        ("wrong_class", [(0, CAT), (20, DOG)], [(20, CAT, 0.9), (0, CAT, 0.8)], 3 / 4),
        (
            "wrong_class",
            [(0, CAT), (20, DOG)],
            [(0, DOG, 0.9), (0, CAT, 0.8), (20, DOG, 0.7)],
            1 / 4,
        ),
        ("poor_box", [(0, CAT)], [(5, CAT, 0.9), (6, CAT, 0.8)], 1),
        ("poor_box", [(0, CAT)], [(5, CAT, 0.9), (0, CAT, 0.8)], 1 / 2),
        ("duplicate", [(0, CAT), (20, CAT)], [(0, CAT, 0.9), (1, CAT, 0.8), (20, CAT, 0.7)], 1 / 6),
        ("background", [(0, CAT)], [(50, CAT, 0.9), (9, CAT, 0.85), (0, CAT, 0.8)], 2 / 3),
        ("missed", [(0, CAT), (20, CAT), (40, CAT)], [(0, CAT, 0.9)], 2 / 3),
        ("missed", [(0, CAT)], [], 1),
    ],
)
def test_a_single_type_of_error_is_all_that_is_lost(error, objects, detections, gain):
    gains = diagnose(objects, detections).map_gains(voc.all_points)
    assert gains == pytest.approx(NO_GAIN | {error: gain})


def test_a_stray_box_does_not_hide_that_a_class_is_never_found():
    objects = [(0, CAT), *((20 * n, DOG) for n in range(1, 5))]
    gains = diagnose(objects, [(0, CAT, 0.9), (20, CAT, 0.1)]).map_gains(voc.all_points)
    assert gains == pytest.approx(NO_GAIN | {"missed": 3 / 8, "wrong_class": 1 / 8})


def test_difficult_boxes_and_crowds_are_ignored():
    objects = [(0, CAT), (20, CAT), (40, CAT)]
    detections = [(0, CAT, 0.9), (20, CAT, 0.8), (20, DOG, 0.7), (0, DOG, 0.6)]
    diagnosis = diagnose(
        objects, detections, difficult=[True, False, False], crowd=[False, True, False]
    )
    assert diagnosis.match_types.tolist() == [MatchType.BACKGROUND, MatchType.WRONG_CLASS]
    assert diagnosis.confusions().tolist() == [[NO_CLASS, DOG, 2], [CAT, NO_CLASS, 1]]


def test_the_best_threshold_lies_midway_between_the_last_true_positive_and_the_noise():
    detections = [(0, CAT, 0.9), (90, CAT, 0.8), (20, CAT, 0.61), (60, CAT, 0.2), (70, CAT, 0.1)]
    sweep = diagnose([(0, CAT), (20, CAT)], detections).sweep()
    assert THRESHOLDS[sweep.best] == 0.4
    assert [values[sweep.best] for values in sweep] == pytest.approx([2 / 3, 1, 4 / 5])
    assert np.isnan(sweep.precision[THRESHOLDS >= 0.9]).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_diagnosis_agrees_with_the_score(seed):
    truth, results = random_case(seed, difficult=0.1, crowd=0.1)
    full = Diagnosis.of(truth, results)
    curves = voc.pr_curves(full.results.labels, full.true_positives, full.truth_counts)
    mean = np.mean([voc.all_points(*curve) for _, *curve in curves])
    assert mean == pytest.approx(metrics.score("voc", truth, results)["map"])
    assert all(0 <= gain <= 1 - mean for gain in full.map_gains(voc.all_points).values())

    filtered = Diagnosis.of(truth, results.take(results.scores > 0.5))
    true, detected, counts = full.above(0.5).confusions().T
    assert counts[true != NO_CLASS].sum() == (~truth.difficult & ~truth.crowd).sum()
    assert counts[detected != NO_CLASS].sum() == len(filtered.match_types)
    assert counts[true == detected].sum() == filtered.true_positives.sum()
    assert full.sweep().precision[THRESHOLDS == 0.5] == filtered.true_positives.mean()
