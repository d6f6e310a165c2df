"""What kind of mistake each false detection is, and what each kind costs.

Hits are those of the VOC rules. The cost of a kind is the gain from mending it alone, after TIDE
(Bolya et al., 2020).
"""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np

from detect.data import Results, Samples
from detect.metrics import voc
from detect.metrics.scores import checked

NEAR = 0.1
"""A detection with less IoU than this has nothing to do with an object."""
THRESHOLDS = np.arange(1, 100) / 100
NOTHING = -1
"""In a table of confusions, the class of what is not there."""


class Kind(enum.IntEnum):
    """A detection is of the first kind that fits it."""

    HIT = 0
    DUPLICATE = 1  # It matches an object that a better detection has found.
    WRONG_CLASS = 2  # It would match an object, but for its class.
    POOR_BOX = 3  # It is near an object of its class.
    BACKGROUND = 4


class Sweep(NamedTuple):
    """Rates over all classes together, of the detections above each of `THRESHOLDS`."""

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
    """The detections that count, best first, with the verdict on each."""

    truth: Samples
    results: Results
    kinds: np.ndarray  # (k,) of `Kind`.
    objects: np.ndarray  # (k,) the true box that each was aimed at; -1 for the background.

    @classmethod
    def of(cls, truth: Samples, results: Results) -> "Diagnosis":
        """Judges every detection."""
        results, own, own_overlap = voc.match(truth, checked(results, truth))
        images = np.where(truth.crowd, -1, truth.rows)
        other, overlap = voc.closest(truth, images, results.boxes, results.rows)
        matched = own_overlap >= voc.IOU_THRESHOLD
        tests = [
            voc.first_claims(own, matched),
            matched,
            overlap >= voc.IOU_THRESHOLD,
            own_overlap >= NEAR,
        ]
        kinds = np.select(tests, range(len(tests)), Kind.BACKGROUND)
        return cls(truth, results, kinds, np.select(tests, [own, own, other, own], -1))

    @property
    def hits(self) -> np.ndarray:
        """(k,) which detections are right."""
        return self.kinds == Kind.HIT

    @property
    def unfound(self) -> np.ndarray:
        """(m,) which true boxes count and have no hit."""
        return _without(voc.counted(self.truth), self.objects[self.hits])

    @property
    def wanted(self) -> np.ndarray:
        """(classes,) how many true boxes count."""
        return self._per_class(voc.counted(self.truth))

    def above(self, threshold: float) -> "Diagnosis":
        """The diagnosis of the detections that score more than this."""
        kept = self.results.scores > threshold
        return Diagnosis(self.truth, self.results.take(kept), self.kinds[kept], self.objects[kept])

    def sweep(self) -> Sweep:
        """Precision, recall and F1 against the score threshold."""
        kept = np.searchsorted(-self.results.scores, -THRESHOLDS)
        found, wanted = np.append(0, np.cumsum(self.hits))[kept], max(self.wanted.sum(), 1)
        precision = np.divide(found, kept, out=np.full(len(kept), np.nan), where=kept > 0)
        return Sweep(precision, found / wanted, 2 * found / (kept + wanted))

    def confusions(self) -> np.ndarray:
        """Rows of (true class, detected class, count), with each object and detection in one.

        An object with no hit goes to its best detection of a wrong class, or else to `NOTHING`.
        """
        paired = self.hits | self._rescuers(Kind.WRONG_CLASS)
        true = np.where(paired, np.r_[self.truth.labels, NOTHING][self.objects], NOTHING)
        missed = self.truth.labels[_without(self.unfound, self.objects[paired])]
        detected = np.append(self.results.labels, np.full(len(missed), NOTHING))
        return count_pairs(np.append(true, missed), detected)

    def losses(self, average: voc.Average) -> dict[str, float]:
        """How much the mAP would gain if one kind of mistake were mended, for each kind.

        The best wrong class or poor box on an unfound object becomes its hit, and other false
        detections go. An unfound object with neither is "missed", and is mended by leaving it out.
        """
        labels, hits, wanted = self.results.labels, self.hits, self.wanted

        def mean(labels: np.ndarray, hits: np.ndarray, left: np.ndarray) -> float:
            # A class that has had all its objects left out has nothing more to lose.
            total = sum(average(*curve) for _, *curve in voc.curves(labels, hits, left))
            return float(total + (left < wanted.clip(max=1)).sum()) / max((wanted > 0).sum(), 1)

        mended, missed = {}, self.unfound
        for kind in (Kind.WRONG_CLASS, Kind.POOR_BOX, Kind.DUPLICATE, Kind.BACKGROUND):
            rescuers = self._rescuers(kind)
            missed = _without(missed, self.objects[rescuers])
            kept, right = rescuers | (self.kinds != kind), labels.copy()
            right[rescuers] = self.truth.labels[self.objects[rescuers]]
            mended[kind.name.lower()] = mean(right[kept], (hits | rescuers)[kept], wanted)
        mended["missed"] = mean(labels, hits, wanted - self._per_class(missed))
        before = mean(labels, hits, wanted)
        return {name: float(after - before) for name, after in mended.items()}

    def _rescuers(self, kind: Kind) -> np.ndarray:
        """(k,) the best detection of this kind on each unfound object."""
        on_unfound = np.append(self.unfound, False)[self.objects]
        return voc.first_claims(self.objects, on_unfound & (self.kinds == kind))

    def _per_class(self, boxes: np.ndarray) -> np.ndarray:
        return np.bincount(self.truth.labels[boxes], minlength=len(self.truth.classes))


def count_pairs(true: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Rows of (true class, detected class, count), for the pairs that occur."""
    base = int(detected.max(initial=0)) + 2
    codes, counts = np.unique((true.astype(np.int64) + 1) * base + detected + 1, return_counts=True)
    return np.column_stack([codes // base - 1, codes % base - 1, counts])


def _without(mask: np.ndarray, indices: np.ndarray) -> np.ndarray:
    mask = mask.copy()
    mask[indices] = False
    return mask
