"""Ranking labels against detections that are known to be right."""

import dataclasses

import numpy as np
import pytest

from detect.data import Results, Samples
from detect.metrics.audit import centred, suspects

OBJECTS = np.array([[10.0, 10, 30, 30], [50, 10, 70, 30], [10, 50, 30, 70]])
LABELS, IMAGES = [0, 1, 0], 12


def likely(boxes, labels, score=0.9, **flags):
    """The likely suspects, if the first image has these labels and the others the right ones."""
    truth = Samples.from_lists(
        ["a", "b"],
        range(IMAGES),
        None,
        [(100, 100)] * IMAGES,
        [boxes, *[OBJECTS] * (IMAGES - 1)],
        [labels, *[LABELS] * (IMAGES - 1)],
    )
    flagged = {name: np.arange(len(truth.boxes)) == index for name, index in flags.items()}
    rows = np.arange(IMAGES).repeat(3)
    scores = np.full(len(rows), score)
    results = Results(rows, np.tile(OBJECTS, (IMAGES, 1)), scores, np.tile(LABELS, IMAGES))
    # Each image also has a weak false detection.
    noise = np.arange(IMAGES), [[80, 80, 95, 95]] * IMAGES, scores[:IMAGES] / 5, [0] * IMAGES
    results = Results(*(np.concatenate(pair) for pair in zip(results, noise, strict=True)))
    ranked = suspects(dataclasses.replace(truth, **flagged), results)
    return [(x.kind, x.label, x.box.tolist(), x.suggested_label) for x in ranked if x.score >= 0.5]


@pytest.mark.parametrize("score", [0.9, 0.2])
def test_each_fault_is_listed_once_under_its_kind_at_any_level_of_scores(score):
    assert likely(OBJECTS, LABELS, score) == []
    assert likely(OBJECTS[1:], [1, 0], score) == [("missing", 0, [10, 10, 30, 30], None)]
    assert likely(OBJECTS, [1, 1, 0], score) == [("wrong_class", 1, [10, 10, 30, 30], 0)]
    stray, loose = [50, 50, 70, 70], [10, 10, 46, 36]
    assert likely([*OBJECTS, stray], [*LABELS, 1], score) == [("spurious", 1, stray, None)]
    assert likely([loose, *OBJECTS[1:]], LABELS, score) == [("poor_box", 0, loose, 0)]


def test_an_image_without_labels_has_all_of_its_objects_missing():
    assert [kind for kind, *_ in likely([], [])] == ["missing"] * 3


def test_difficult_boxes_and_crowds_are_not_judged_and_still_cover_their_objects():
    assert likely([*OBJECTS, [50, 50, 70, 70]], [*LABELS, 1], difficult=3) == []
    assert likely([[0, 0, 100, 100]], [0], crowd=0) == []


def test_centring_keeps_the_ends_and_moves_the_threshold_to_the_middle():
    assert centred(np.array([0, 0.1, 0.5, 1]), 0.1) == pytest.approx([0, 0.5, 0.9, 1])
