"""What a page tells its reader to do: the command behind its figures, and what to try next."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from detect.common.gcs import Location
from detect.common.text import first_few
from detect.report import confusion
from detect.report.analysis import Analysis
from detect.report.markup import Html, join, tag

MIN_GAIN = 0.01
"""A smaller change of a score is within the noise of a small validation split."""
NAMES_SHOWN = 5
BY_MISTAKE = {
    "missed": (
        "Most is lost to objects that are not found at all. Add images like the worst ones below. "
        "If the objects are small, raise data.resolution, or predict with --tile."
    ),
    "wrong_class": (
        "Most is lost to mixing classes up. Check the labels of the most confused pairs, and add "
        "examples of them."
    ),
    "poor_box": (
        "Most is lost to loose boxes. Check that the labels follow one rule, and if the objects "
        "are small, raise data.resolution."
    ),
    "background": (
        "Most is lost to detections where no label is. If they are real objects, detect audit "
        "lists them. If not, add images of such backgrounds."
    ),
    "duplicate": "Most is lost to duplicates. Lower model.nms.iou_threshold.",
}


def predict_command(
    model: Location,
    scores: Mapping[str, Any],
    default_threshold: float,
    flags: Mapping[str, Any],
    trust: Collection[str] = (),
) -> str:
    """Returns the command whose detections gave `scores`. Flags that are not set are left out."""
    words = ["detect", "predict", os.fspath(model), "IMAGES"]
    if scores.get("threshold", default_threshold) != default_threshold:
        words.append(f"--threshold={scores['threshold']:g}")
    for name, value in flags.items():
        items = value if isinstance(value, list | tuple) else [value]
        text = ",".join(f'"{x}"' if "," in str(x) else str(x) for x in items)
        words += [] if not value else [f"--{name}" if value is True else f"--{name}={text}"]
    return shlex.join([*words, *(f"--trust={module}" for module in trust)])


def on_progress(scores: Sequence[float], longer: str | None) -> Html:
    """Judges a finished run by its validation scores. `longer` extends it, if anything can."""
    if len(scores) < 2:
        return join(
            "With under two evaluations, it is unknown whether the run was still improving."
        )
    if longer and scores[-1] >= max(scores[:-1]) + MIN_GAIN:
        gain = f"by {scores[-1] - max(scores[:-1]):.3f} at its last evaluation"
        return join([f"The run was still improving, {gain}. Train longer: ", tag("code", longer)])
    if scores[-1] <= max(scores) - MIN_GAIN or longer is None:
        return join(
            f"The run had stopped improving, and ended {max(scores) - scores[-1]:.3f} under its "
            "best, which is the model. More images are likelier to help than more time."
        )
    return join(
        [
            "The run had levelled off when it ended. As its learning rate fell, that is usual, "
            "and a longer run may still gain: ",
            tag("code", longer),
        ]
    )


def on_mistakes(analysis: Analysis) -> Iterator[str]:
    """Yields sentences on the classes that are never found, and on the costliest mistake."""
    classes = analysis["classes"]
    true, _, correct = (x[:-1] for x in confusion.totals(confusion.pairs(analysis), len(classes)))
    never = sorted(np.flatnonzero((true > 0) & (correct == 0)), key=lambda label: -true[label])
    if never:
        names = first_few([classes[label] for label in never], NAMES_SHOWN)
        yield (
            f"Never found, of {np.count_nonzero(true)} classes: {names}. Check that "
            "training has enough examples under just those names."
        )
    gains = analysis.get("losses", {})
    if max(gains.values(), default=0) >= MIN_GAIN:
        yield BY_MISTAKE[max(gains, key=gains.__getitem__)]
