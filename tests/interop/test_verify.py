"""The comparison of an export with its source: it must catch bugs, and tolerate rounding."""

import numpy as np
import pytest

from detect import ops
from detect.interop.verify import differences
from detect.structures import Detections

NMS = ops.nms.__kwdefaults__ | {"score_threshold": 0.1, "max_candidates": 12, "max_detections": 40}
RNG = np.random.default_rng(0)
CORNERS = RNG.uniform(0, 0.4, (40, 2))
BOXES = np.hstack([CORNERS, CORNERS + RNG.uniform(0.3, 0.5, (40, 2))]).astype("f")
SCORES = RNG.uniform(size=(40, 3)).astype("f")


def suppress(boxes=BOXES, scores=SCORES, **changes):
    return Detections(*map(np.array, ops.nms(boxes, scores, **NMS | changes)))


def complaints(actual, scores=SCORES, **changes):
    expected = suppress(scores=scores, **changes)
    return "; ".join(differences(actual, expected, (BOXES, scores, None), **NMS | changes))


@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        ({"boxes": BOXES + 0.001}, "which the model does not"),
        ({"boxes": BOXES * np.nan}, "which the model does not"),
        ({"scores": SCORES * 0.998}, "which the model does not"),
        ({"scores": SCORES[:, ::-1]}, "which the model does not"),
        ({"max_candidates": None}, "which the model does not"),
        ({"iou_threshold": 0.6}, "does not suppress"),
        ({"iou_threshold": 0.3}, "misses"),
        ({"across_classes": True}, "misses"),
        ({"score_threshold": 1.0}, "misses"),
        ({"max_detections": 39}, "other shapes"),
    ],
)
def test_a_bug_is_noticed(bug, complaint):
    assert complaint in complaints(suppress(**bug))


def test_order_and_padding_are_checked():
    actual = suppress()
    assert not complaints(actual)
    swapped = Detections(*(x[[1, 0, *range(2, len(x))]] for x in actual))
    assert "not in order" in complaints(swapped)
    actual.scores[-1] = -np.inf
    assert "padding" in complaints(actual)


def test_tiny_scores_are_compared_in_proportion():
    settings = {"score_threshold": 0.0}
    actual = suppress(scores=SCORES * 1.01e-6, **settings)
    assert "which the model does not" in complaints(actual, SCORES * 1e-6, **settings)


@pytest.mark.parametrize("limit", [5, 40])
def test_ties_that_rounding_reverses_are_tolerated(limit):
    tied = np.full_like(SCORES, 0.5)
    actual = suppress(scores=tied + 1e-6 * SCORES, max_detections=limit)
    assert not np.allclose(actual.boxes, suppress(scores=tied, max_detections=limit).boxes)
    assert not complaints(actual, tied, max_detections=limit)
