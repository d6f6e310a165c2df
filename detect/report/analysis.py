"""The error analysis for a run's page, as plain JSON, so that the page needs no data or model."""

import math
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import numpy as np

from detect.common.text import pluralise
from detect.data import Results, Samples
from detect.metrics import classification, voc
from detect.metrics.diagnosis import NO_CLASS, THRESHOLDS, Diagnosis, MatchType, count_pairs
from detect.report import scenes
from detect.report.scenes import Mark, Scene

RECALLS = np.arange(101) / 100
MAX_WORST_IMAGES = 8
RIGHT, WRONG, IGNORED = "#38bdf8", "#ff8a3d", "#d4d4d8"


class Analysis(TypedDict):
    """The analysis in report.json. A classifier's has none of the optional keys."""

    classes: list[str]
    pictures: int  # The number of images.
    confusions: list[list[int]]  # True class, predicted class, count; at the threshold.
    worst: list[Scene]
    threshold: NotRequired[float]  # That of the confusions and the worst images.
    sweep: NotRequired[dict[str, list[float | None]]]  # Precision, recall and F1 at `THRESHOLDS`.
    curves: NotRequired[dict[str, list[float | None]]]  # By class, the precision at `RECALLS`.
    losses: NotRequired[dict[str, float]]  # The gain in mAP from fixing each type of error.


def analyse(
    scores: Mapping[str, Any], samples: Samples, results: Results, tree: Mapping[str, Any] | None
) -> Analysis:
    """Analyses the results that `summarise` has given these scores."""
    if tree:
        from detect.metrics.tree import flatten_tree  # It imports JAX.

        samples, results = flatten_tree(samples, results, tree)
    if (metric := scores["metric"]) == "top1":
        return _analyse_classifier(samples, results)
    full, threshold = Diagnosis.of(samples, results), scores["threshold"]
    kept = full.above(threshold)
    # Under the lowest score, nothing is known.
    is_known = results.scores.min(initial=threshold) - THRESHOLDS[0] < THRESHOLDS
    sweep = {name: np.where(is_known, x, np.nan) for name, x in full.sweep()._asdict().items()}
    by_threshold = {name: _to_json(values) for name, values in sweep.items()}
    curves = voc.pr_curves(full.results.labels, full.true_positives, full.truth_counts)
    return Analysis(
        classes=list(samples.classes),
        pictures=len(samples),
        confusions=kept.confusions().tolist(),
        worst=_worst_images(samples, kept),
        threshold=threshold,
        sweep=by_threshold,
        curves={
            samples.classes[label]: _to_json(voc.precision_at(RECALLS, *curve))
            for label, *curve in curves
        },
        losses=full.map_gains(voc.ap_function(metric)),
    )


def _analyse_classifier(samples: Samples, results: Results) -> Analysis:
    best, true = classification.top_results(results, 1), samples.image_labels
    predicted, scores = np.full(len(samples), NO_CLASS), np.zeros(len(samples))
    predicted[best.rows], scores[best.rows] = best.labels, best.scores
    wrong, names = np.flatnonzero(predicted != true), [*samples.classes, "nothing"]

    def show(row: int) -> Scene | None:
        verdict = f"{names[true[row]]}, predicted as {names[predicted[row]]} ({scores[row]:.2f})"
        return scenes.sample_scene(samples, row, verdict, [])

    most_confident = wrong[np.argsort(-scores[wrong], kind="stable")[:MAX_WORST_IMAGES]]
    return Analysis(
        classes=list(samples.classes),
        pictures=len(samples),
        confusions=count_pairs(true, predicted).tolist(),
        worst=[scene for row in most_confident.tolist() if (scene := show(row))],
    )


def _worst_images(samples: Samples, kept: Diagnosis) -> list[Scene]:
    results, undetected, evaluated = kept.results, kept.undetected, voc.is_evaluated(samples)
    false_positives = np.bincount(results.rows[~kept.true_positives], minlength=len(samples))
    missed = np.bincount(samples.rows[undetected], minlength=len(samples))

    def truth_mark(box: int, size: np.ndarray) -> Mark:
        name = samples.classes[samples.labels[box]]
        colour, note = (RIGHT, "detected") if evaluated[box] else (IGNORED, "ignored")
        if undetected[box]:
            colour, note = WRONG, "undetected"
        return scenes.mark(samples.boxes[box] / size, name, colour, note, stress=undetected[box])

    def detection_mark(index: int, size: np.ndarray) -> Mark:
        match_type = MatchType(kept.match_types[index])
        caption = f"{samples.classes[results.labels[index]]} {results.scores[index]:.2f}"
        note = match_type.name.lower().replace("_", " ")
        wrong = match_type is not MatchType.TRUE_POSITIVE
        colour = WRONG if wrong else RIGHT
        return scenes.mark(results.boxes[index] / size, caption, colour, note, stress=wrong)

    def show(row: int) -> Scene | None:
        size = samples.sizes[row, [1, 0, 1, 0]]
        true = [truth_mark(box, size) for box in range(*samples.offsets[row : row + 2])]
        detected = [detection_mark(i, size) for i in np.flatnonzero(results.rows == row).tolist()]
        wrong = pluralise(int(false_positives[row]), "false positive")
        verdict = f"{missed[row]} undetected, {wrong}"
        return scenes.sample_scene(samples, row, verdict, true, detected)

    errors = false_positives + missed
    worst = np.argsort(-errors, kind="stable")[:MAX_WORST_IMAGES].tolist()
    return [scene for row in worst if errors[row] and (scene := show(row))]


def _to_json(values: np.ndarray) -> list[float | None]:
    """Rounds the values, and replaces NaN, which JSON lacks, with None."""
    return [None if math.isnan(value) else value for value in values.round(4).tolist()]
