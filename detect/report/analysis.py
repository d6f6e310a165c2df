"""What a run's page takes from the scored images, as plain JSON that outlives them."""

from typing import NotRequired, TypedDict

import numpy as np

from detect.data import Results, Samples
from detect.metrics import classification, voc
from detect.metrics.diagnosis import NOTHING, THRESHOLDS, Diagnosis, Kind, count_pairs
from detect.report import scenes
from detect.report.scenes import Mark, Scene

RECALLS = np.arange(101) / 100
WORST_SHOWN = 8
RIGHT, WRONG, IGNORED = "#38bdf8", "#ff8a3d", "#d4d4d8"


class Analysis(TypedDict):
    """A classifier's lacks the optional keys."""

    classes: list[str]
    pictures: int  # The number of images.
    confusions: list[list[int]]  # True class, predicted class, count; at the threshold.
    worst: list[Scene]
    threshold: NotRequired[float]  # The one with the best F1.
    at_threshold: NotRequired[dict[str, float | None]]  # Precision, recall and F1 there.
    sweep: NotRequired[dict[str, list[float | None]]]  # The same at each of `THRESHOLDS`.
    curves: NotRequired[dict[str, list[float | None]]]  # By class, the precision at `RECALLS`.
    losses: NotRequired[dict[str, float]]  # The mAP that each kind of mistake costs.


def analyse(metric: str, samples: Samples, results: Results) -> Analysis:
    """The analysis of the results that `metric` has scored."""
    if metric == "top1":
        return _of_classifier(samples, results)
    whole = Diagnosis.of(samples, results)
    sweep = whole.sweep()
    threshold = float(THRESHOLDS[sweep.best])
    kept = whole.above(threshold)
    rates = {name: _plain(values) for name, values in sweep._asdict().items()}
    curves = voc.curves(whole.results.labels, whole.hits, whole.wanted)
    return Analysis(
        classes=list(samples.classes),
        pictures=len(samples),
        confusions=kept.confusions().tolist(),
        worst=_most_mistakes(samples, kept),
        threshold=threshold,
        at_threshold={name: values[sweep.best] for name, values in rates.items()},
        sweep=rates,
        curves={
            samples.classes[label]: _plain(voc.precision_at(RECALLS, *curve))
            for label, *curve in curves
        },
        losses=whole.losses(voc.average_of(metric)),
    )


def _of_classifier(samples: Samples, results: Results) -> Analysis:
    best, true = classification.best(results, 1), samples.image_labels
    answers, scores = np.full(len(samples), NOTHING), np.zeros(len(samples))
    answers[best.rows], scores[best.rows] = best.labels, best.scores
    wrong, names = np.flatnonzero(answers != true), [*samples.classes, "nothing"]

    def show(row: int) -> Scene | None:
        verdict = f"{names[true[row]]}, taken for {names[answers[row]]} ({scores[row]:.2f})"
        return scenes.of_sample(samples, row, verdict, [])

    surest = wrong[np.argsort(-scores[wrong], kind="stable")[:WORST_SHOWN]]
    return Analysis(
        classes=list(samples.classes),
        pictures=len(samples),
        confusions=count_pairs(true, answers).tolist(),
        worst=[*filter(None, map(show, surest))],
    )


def _most_mistakes(samples: Samples, kept: Diagnosis) -> list[Scene]:
    results, unfound, counted = kept.results, kept.unfound, voc.counted(samples)
    false = np.bincount(results.rows[~kept.hits], minlength=len(samples))
    missed = np.bincount(samples.rows[unfound], minlength=len(samples))

    def true_mark(box: int, size: np.ndarray) -> Mark:
        name = samples.classes[samples.labels[box]]
        colour = WRONG if unfound[box] else RIGHT if counted[box] else IGNORED
        note = "not found" if unfound[box] else "found" if counted[box] else "not counted"
        return scenes.mark(samples.boxes[box] / size, name, colour, note, stress=unfound[box])

    def found_mark(index: int, size: np.ndarray) -> Mark:
        kind = Kind(kept.kinds[index])
        caption = f"{samples.classes[results.labels[index]]} {results.scores[index]:.2f}"
        colour, note = RIGHT if kind is Kind.HIT else WRONG, kind.name.lower().replace("_", " ")
        return scenes.mark(results.boxes[index] / size, caption, colour, note, kind is not Kind.HIT)

    def show(row: int) -> Scene | None:
        size = samples.sizes[row, [1, 0, 1, 0]]
        true = [true_mark(box, size) for box in range(*samples.offsets[row : row + 2])]
        found = [found_mark(index, size) for index in np.flatnonzero(results.rows == row).tolist()]
        verdict = f"{missed[row]} not found, {false[row]} false"
        return scenes.of_sample(samples, row, verdict, true, found)

    worst = np.argsort(-(false + missed), kind="stable")[:WORST_SHOWN]
    return [*filter(None, map(show, worst[(false + missed)[worst] > 0]))]


def _plain(values: np.ndarray) -> list[float | None]:
    """Rounded, and without the NaN that JSON lacks."""
    return [None if value != value else value for value in values.round(4).tolist()]
