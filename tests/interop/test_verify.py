"""The comparison of an export with its source: it must notice faults, and forgive rounding."""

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


def complaints(found, scores=SCORES, **changes):
    expected = suppress(scores=scores, **changes)
    return "; ".join(differences(found, expected, (BOXES, scores, None), **NMS | changes))


@pytest.mark.parametrize(
    ("fault", "complaint"),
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
def test_a_fault_is_noticed(fault, complaint):
    assert complaint in complaints(suppress(**fault))


def test_order_and_padding_are_checked():
    found = suppress()
    assert not complaints(found)
    swapped = Detections(*(x[[1, 0, *range(2, len(x))]] for x in found))
    assert "not in order" in complaints(swapped)
    found.scores[-1] = -np.inf
    assert "padding" in complaints(found)


def test_tiny_scores_are_compared_in_proportion():
    settings = {"score_threshold": 0.0}
    found = suppress(scores=SCORES * 1.01e-6, **settings)
    assert "which the model does not" in complaints(found, SCORES * 1e-6, **settings)


@pytest.mark.parametrize("limit", [5, 40])
def test_ties_that_rounding_reverses_are_forgiven(limit):
    tied = np.full_like(SCORES, 0.5)
    found = suppress(scores=tied + 1e-6 * SCORES, max_detections=limit)
    assert not np.allclose(found.boxes, suppress(scores=tied, max_detections=limit).boxes)
    assert not complaints(found, tied, max_detections=limit)
