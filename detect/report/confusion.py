"""A confusion matrix, from rows of (true class, predicted class, count)."""

from collections.abc import Sequence

import numpy as np

from detect.metrics.diagnosis import NO_CLASS
from detect.report import page
from detect.report.markup import Html, tag

MAX_CLASSES = 80
MAX_PAIRS = 10
MAX_NAME_LENGTH = 22


def totals(confusions: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts how often each class is true, predicted, and both. `NO_CLASS` comes last."""
    true, predicted, counts = confusions.T

    def add_up(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(labels % (classes + 1), weights, classes + 1).astype(int)

    correct = np.where(true == predicted, counts, 0)
    return add_up(true, counts), add_up(predicted, counts), add_up(true, correct)


def matrix(confusions: np.ndarray, classes: Sequence[str]) -> Html:
    """Draws the matrix of the classes that occur, or of the `MAX_CLASSES` with most mistakes."""
    true, predicted, correct = totals(confusions, len(classes))
    occurring = np.flatnonzero((true + predicted)[:-1])
    by_mistakes = np.argsort((2 * correct - true - predicted)[occurring], kind="stable")
    shown = np.sort(occurring[by_mistakes[:MAX_CLASSES]]).tolist()
    labels = [*shown, NO_CLASS] if true[NO_CLASS] + predicted[NO_CLASS] > 0 else shown
    positions = {label: position for position, label in enumerate(labels)}
    names = [*classes, "(nothing)"]

    cell = int(np.clip(720 // max(len(positions), 1), 12, 56))
    font_size, side = min(cell - 2, 13), cell * len(positions)
    longest = max((len(names[label]) for label in positions), default=0)
    margin = round(0.6 * font_size * min(longest, MAX_NAME_LENGTH)) + 30
    marks = [tag("rect", width=side, height=side, class_="ground")]
    for label, position in positions.items():
        name, middle = _label(names[label]), (position + 0.5) * cell
        marks.append(tag("text", name, x=-6, y=middle, text_anchor="end"))
        marks.append(tag("text", name, x=6, y=middle, transform="rotate(-90)"))
    centred = {"y": 10 - margin, "text_anchor": "middle", "class_": "axis"}
    marks.append(tag("text", "Predicted", x=side / 2, **centred))
    marks.append(tag("text", "True", x=-side / 2, transform="rotate(-90)", **centred))
    for row, column, count in confusions.tolist():
        if row in positions and column in positions:
            about = f"{names[row]} as {names[column]}: {count:,}"
            corner = positions[column] * cell, positions[row] * cell
            marks.append(_cell(*corner, cell, count, count / true[row], row == column, about))

    width = side + margin
    box = f"{-margin} {-margin} {width} {width}"
    plot = tag("svg", marks, viewBox=box, width=width, font_size=font_size, role="img")
    note = f"The {len(shown)} classes with most mistakes, of {len(occurring):,}."
    caption = tag("figcaption", note) if len(shown) < len(occurring) else None
    return tag("figure", plot, caption, class_="matrix")


def most_confused(confusions: np.ndarray, classes: Sequence[str]) -> Html | None:
    """Returns a table of the most confused pairs of classes, or None if there are none."""
    true, predicted, _ = confusions.T
    mixed = confusions[(true != predicted) & (true != NO_CLASS) & (predicted != NO_CLASS)]
    pairs = mixed[np.argsort(-mixed[:, 2], kind="stable")[:MAX_PAIRS]]
    rows = ((f"{classes[a]}, predicted as {classes[b]}", f"{n:,}") for a, b, n in pairs)
    return page.table(("Most confused", "Count"), rows)


def _label(name: str) -> tuple[Html, str]:
    shown = name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 2]}..."
    return tag("title", name), shown


def _cell(x: int, y: int, side: int, count: int, share: float, correct: bool, about: str) -> Html:
    # The square root keeps rare confusions visible.
    shade = 0.08 + 0.62 * share**0.5
    square = tag("rect", x=x, y=y, width=side - 1, height=side - 1, fill_opacity=shade)
    size = min(side * 0.42, 1.6 * side / len(str(count)), 13.0)
    centre = {"x": x + side / 2, "y": y + side / 2}
    number = tag("text", count, **centre, font_size=size) if size >= 7 else None
    return tag("g", tag("title", about), square, number, class_="c0" if correct else "c1")
