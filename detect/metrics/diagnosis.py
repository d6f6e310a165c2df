"""Classifies each false positive by its type of error, and measures what each type costs.

True positives follow the VOC rules. The cost of a type is the gain in mAP from fixing it alone, as
in TIDE (Bolya et al., 2020).
"""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np

from detect.data import Results, Samples
from detect.metrics import voc
from detect.metrics.scores import validate_results

BACKGROUND_IOU = 0.1
"""Below this IoU with every object of its class, a detection is background and not a poor box."""
THRESHOLDS = np.arange(1, 100) / 100
NO_CLASS = -1
"""In a confusion matrix, the class of a missing object or detection."""


class MatchType(enum.IntEnum):
    """How a detection matches the ground truth. It gets the first type that applies."""

    TRUE_POSITIVE = 0
    DUPLICATE = 1  # It matches an object that a higher-scoring detection has matched.
    WRONG_CLASS = 2  # It matches an object of another class.
    POOR_BOX = 3  # It overlaps an object of its class, but too little.
    BACKGROUND = 4


ERROR_TYPES = (MatchType.WRONG_CLASS, MatchType.POOR_BOX, MatchType.DUPLICATE, MatchType.BACKGROUND)


class ThresholdSweep(NamedTuple):
    """Precision, recall and F1 over all classes, for the detections above each of `THRESHOLDS`."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray

    @property
    def best(self) -> int:
        """The index of the highest F1, or the middle one of several."""
        ties = np.flatnonzero(self.f1 == self.f1.max())
        return int(ties[len(ties) // 2])


@dataclasses.dataclass(frozen=True, eq=False)
class Diagnosis:
    """The detections that are not ignored, best first, each with its match to the ground truth."""

    truth: Samples
    results: Results
    match_types: np.ndarray  # (k,) of `MatchType`.
    truth_indices: np.ndarray  # (k,) the index of each one's ground-truth box; -1 for background.

    @classmethod
    def of(cls, truth: Samples, results: Results) -> "Diagnosis":
        """Matches every detection to the ground truth."""
        results, same_class, same_iou = voc.match(truth, validate_results(results, truth))
        images = np.where(truth.crowd, -1, truth.rows)
        any_class, any_iou = voc.best_overlap(truth, images, results.boxes, results.rows)
        matched = same_iou >= voc.IOU_THRESHOLD
        conditions = [
            voc.first_matches(same_class, matched),
            matched,
            any_iou >= voc.IOU_THRESHOLD,
            same_iou >= BACKGROUND_IOU,
        ]
        match_types = np.select(conditions, range(len(conditions)), MatchType.BACKGROUND)
        truth_indices = np.select(conditions, [same_class, same_class, any_class, same_class], -1)
        return cls(truth, results, match_types, truth_indices)

    @property
    def true_positives(self) -> np.ndarray:
        """(k,) which detections are true positives."""
        return self.match_types == MatchType.TRUE_POSITIVE

    @property
    def undetected(self) -> np.ndarray:
        """(m,) which ground-truth boxes are evaluated and have no true positive."""
        return _without(voc.is_evaluated(self.truth), self.truth_indices[self.true_positives])

    @property
    def truth_counts(self) -> np.ndarray:
        """(classes,) the number of evaluated ground-truth boxes."""
        return self._per_class(voc.is_evaluated(self.truth))

    def above(self, threshold: float) -> "Diagnosis":
        """Returns the diagnosis of the detections that score above `threshold`."""
        kept = self.results.scores > threshold
        results = self.results.take(kept)
        return Diagnosis(self.truth, results, self.match_types[kept], self.truth_indices[kept])

    def sweep(self) -> ThresholdSweep:
        """Computes precision, recall and F1 at each score threshold."""
        kept = np.searchsorted(-self.results.scores, -THRESHOLDS)
        correct = np.append(0, np.cumsum(self.true_positives))[kept]
        total = max(self.truth_counts.sum(), 1)
        precision = np.divide(correct, kept, out=np.full(len(kept), np.nan), where=kept > 0)
        return ThresholdSweep(precision, correct / total, 2 * correct / (kept + total))

    def best_threshold(self, least: float = 0.0) -> float | None:
        """Returns the threshold, from `least` up, with the best F1, unless nothing is found."""
        sweep = self.sweep()
        sweep = sweep._replace(f1=np.where(least <= THRESHOLDS, sweep.f1, 0))
        return float(THRESHOLDS[sweep.best]) if sweep.f1.any() else None

    def confusions(self) -> np.ndarray:
        """Returns rows of (true class, detected class, count), counting each box once.

        An undetected object pairs with its best wrong-class detection, or else with `NO_CLASS`.
        """
        paired = self.true_positives | self._fixable(MatchType.WRONG_CLASS)
        true = np.where(paired, np.r_[self.truth.labels, NO_CLASS][self.truth_indices], NO_CLASS)
        missed = self.truth.labels[_without(self.undetected, self.truth_indices[paired])]
        detected = np.append(self.results.labels, np.full(len(missed), NO_CLASS))
        return count_pairs(np.append(true, missed), detected)

    def map_gains(self, average: voc.APFn) -> dict[str, float]:
        """Returns the gain in mAP from fixing each type of error alone.

        The best wrong class or poor box on an undetected object becomes a true positive, and other
        false positives are removed. An undetected object with neither is "missed", and is found.
        """
        labels, correct, counts = self.results.labels, self.true_positives, self.truth_counts

        def mean_ap(labels: np.ndarray, correct: np.ndarray) -> float:
            total = sum(average(*curve) for _, *curve in voc.pr_curves(labels, correct, counts))
            return float(total) / max(int((counts > 0).sum()), 1)

        after, missed = {}, self.undetected
        for error in ERROR_TYPES:
            fixable = self._fixable(error)
            missed = _without(missed, self.truth_indices[fixable])
            kept, new_labels = fixable | (self.match_types != error), labels.copy()
            new_labels[fixable] = self.truth.labels[self.truth_indices[fixable]]
            after[error.name.lower()] = mean_ap(new_labels[kept], (correct | fixable)[kept])
        found = self.truth.labels[missed]
        after["missed"] = mean_ap(np.r_[found, labels], np.r_[np.ones(len(found), bool), correct])
        before = mean_ap(labels, correct)
        return {name: float(value - before) for name, value in after.items()}

    def _fixable(self, error: MatchType) -> np.ndarray:
        """Returns a (k,) mask of the best detection of this type on each undetected object."""
        on_undetected = np.append(self.undetected, False)[self.truth_indices]
        return voc.first_matches(self.truth_indices, on_undetected & (self.match_types == error))

    def _per_class(self, boxes: np.ndarray) -> np.ndarray:
        return np.bincount(self.truth.labels[boxes], minlength=len(self.truth.classes))


def count_pairs(true: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Returns rows of (true class, detected class, count), for the pairs that occur."""
    base = int(detected.max(initial=0)) + 2
    codes, counts = np.unique((true.astype(np.int64) + 1) * base + detected + 1, return_counts=True)
    return np.column_stack([codes // base - 1, codes % base - 1, counts])


def _without(mask: np.ndarray, indices: np.ndarray) -> np.ndarray:
    mask = mask.copy()
    mask[indices] = False
    return mask
