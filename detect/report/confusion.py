"""A confusion matrix, from rows of (true class, predicted class, count)."""

from collections.abc import Sequence

import numpy as np

from detect.metrics.diagnosis import NO_CLASS
from detect.report import page
from detect.report.analysis import Analysis
from detect.report.markup import Html, tag

MAX_CLASSES = 80
MAX_PAIRS = 10


def pairs(analysis: Analysis) -> np.ndarray:
    """Returns an analysis's rows as an array."""
    return np.array(analysis["confusions"], int).reshape(-1, 3)


def totals(confusions: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts how often each class is true, predicted, and both. `NO_CLASS` comes last."""
    true, predicted, counts = confusions.T

    def add_up(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(labels % (classes + 1), weights, classes + 1).astype(int)

    correct = np.where(true == predicted, counts, 0)
    return add_up(true, counts), add_up(predicted, counts), add_up(true, correct)


def matrix(confusions: np.ndarray, classes: Sequence[str]) -> Html:
    """Lays out the classes that occur, or the `MAX_CLASSES` with most mistakes, worst first.

    It is a table whose columns go by number, so that any names fit, and stay in sight.
    """
    true, predicted, correct = totals(confusions, len(classes))
    occurring = np.flatnonzero((true + predicted)[:-1])
    by_mistakes = np.argsort((2 * correct - true - predicted)[occurring], kind="stable")
    shown = occurring[by_mistakes[:MAX_CLASSES]].tolist()
    numbers = {label: str(number) for number, label in enumerate(shown, 1)}
    if true[NO_CLASS] + predicted[NO_CLASS]:
        numbers = {NO_CLASS: "none"} | numbers
    names, counts = [*classes, "nothing"], {(a, b): n for a, b, n in confusions.tolist()}

    def cell(row: int, column: int) -> Html:
        if not (count := counts.get((row, column))):
            return tag("td")
        # The square root keeps rare confusions visible.
        shade = f"--shade:{0.08 + 0.5 * (count / true[row]) ** 0.5:.0%}"
        about, kind = f"{names[row]} as {names[column]}", "c0" if row == column else "c1"
        return tag("td", tag("span", f"{count:,}"), title=about, style=shade, class_=kind)

    def line(row: int) -> Html:
        name = tag("th", row != NO_CLASS and tag("b", numbers[row]), " ", names[row])
        return tag("tr", name, (cell(row, column) for column in numbers))

    titles = (tag("th", number, title=names[label]) for label, number in numbers.items())
    head = tag("thead", tag("tr", tag("th", "True, as predicted"), titles))
    note = f"The {len(shown)} classes with most mistakes, of {len(occurring):,}."
    caption = tag("caption", note) if len(shown) < len(occurring) else None
    table = tag("table", caption, head, tag("tbody", map(line, numbers)))
    return tag("div", table, class_="scroll matrix")


def most_confused(confusions: np.ndarray, classes: Sequence[str]) -> Html | None:
    """Returns a table of the most confused pairs of classes, or None if there are none."""
    true, predicted, _ = confusions.T
    mixed = confusions[(true != predicted) & (true != NO_CLASS) & (predicted != NO_CLASS)]
    most = mixed[np.argsort(-mixed[:, 2], kind="stable")[:MAX_PAIRS]]
    rows = ((f"{classes[a]}, predicted as {classes[b]}", f"{n:,}") for a, b, n in most)
    return page.table(("Most confused", "Count"), rows)
