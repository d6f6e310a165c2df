"""That the audit's experiment spoils what it says."""

import runpy
from collections import Counter

import numpy as np

from detect.data import synthetic
from tests.helpers import ROOT
from tests.oracles.boxes import iou


def test_a_twentieth_of_the_boxes_is_spoilt_in_four_ways():
    spoil = runpy.run_path(ROOT / "experiments/audit.py")["spoil"]
    samples = synthetic.draw_samples("train", 60)
    spoilt, faults = spoil(samples, np.random.default_rng(0))
    kinds = Counter(kind for _, kind, _ in faults)
    assert len(kinds) == 4 and len(faults) == round(len(samples.boxes) / 20)
    change = kinds["spurious"] - kinds["missing"]
    assert sum(len(item.boxes) for item in spoilt) == len(samples.boxes) + change
    for row, kind, box in faults:
        is_labelled = any((box == other).all() for other in spoilt[row].boxes)
        nearest = max(iou(box, true) for true in samples.take([row]).boxes)
        assert is_labelled == (kind != "missing")
        low, high = {"spurious": (0, 0.3), "poor_box": (0.3, 0.6)}.get(kind, (0.99, 1))
        assert low <= nearest <= high
