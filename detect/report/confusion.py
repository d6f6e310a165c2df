"""A confusion matrix, from rows of (true class, predicted class, count)."""

from collections.abc import Sequence

import numpy as np

from detect.metrics.diagnosis import NOTHING
from detect.report import page
from detect.report.markup import Html, tag

MOST_CLASSES = 80
MOST_PAIRS = 10
LONGEST_NAME = 22


def totals(confusions: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How often each class is true, predicted, and both. `NOTHING` comes last."""
    true, predicted, counts = confusions.T

    def add_up(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(labels % (classes + 1), weights, classes + 1).astype(int)

    return (
        add_up(true, counts),
        add_up(predicted, counts),
        add_up(true, counts * (true == predicted)),
    )


def matrix(confusions: np.ndarray, classes: Sequence[str]) -> Html:
    """The matrix of the classes that occur or, of very many, of those with most mistakes."""
    true, predicted, right = totals(confusions, len(classes))
    occurring = np.flatnonzero((true + predicted)[:-1])
    by_mistakes = np.argsort((2 * right - true - predicted)[occurring], kind="stable")
    shown = np.sort(occurring[by_mistakes[:MOST_CLASSES]]).tolist()
    has_nothing = true[NOTHING] + predicted[NOTHING] > 0
    places = {label: place for place, label in enumerate(shown + [NOTHING] * int(has_nothing))}
    names = [*classes, "(nothing)"]

    cell = int(np.clip(720 // max(len(places), 1), 12, 56))
    letter, side = min(cell - 2, 13), cell * len(places)
    longest = max((len(names[label]) for label in places), default=0)
    margin = round(0.6 * letter * min(longest, LONGEST_NAME)) + 30
    marks = [tag("rect", width=side, height=side, class_="ground")]
    for label, place in places.items():
        name, middle = _label(names[label]), (place + 0.5) * cell
        marks.append(tag("text", name, x=-6, y=middle, text_anchor="end"))
        marks.append(tag("text", name, x=6, y=middle, transform="rotate(-90)"))
    centred = {"y": 10 - margin, "text_anchor": "middle", "class_": "axis"}
    marks.append(tag("text", "Predicted", x=side / 2, **centred))
    marks.append(tag("text", "True", x=-side / 2, transform="rotate(-90)", **centred))
    for row, column, count in confusions.tolist():
        if row in places and column in places:
            about = f"{names[row]} as {names[column]}: {count:,}"
            corner = places[column] * cell, places[row] * cell
            marks.append(_cell(*corner, cell, count, count / true[row], row == column, about))

    whole = side + margin
    box = f"{-margin} {-margin} {whole} {whole}"
    plot = tag("svg", marks, viewBox=box, width=whole, font_size=letter, role="img")
    cut = f"The {len(shown)} classes with most mistakes, of {len(occurring):,}."
    caption = len(shown) < len(occurring) and tag("figcaption", cut)
    return tag("figure", plot, caption, class_="matrix")


def commonest(confusions: np.ndarray, classes: Sequence[str]) -> Html | None:
    """A table of the pairs of classes that are confused most, if any are."""
    true, predicted, _ = confusions.T
    mixed = confusions[(true != predicted) & (true != NOTHING) & (predicted != NOTHING)]
    pairs = mixed[np.argsort(-mixed[:, 2], kind="stable")[:MOST_PAIRS]]
    rows = ((f"{classes[one]}, taken for {classes[other]}", f"{n:,}") for one, other, n in pairs)
    return page.table(("Most confused", "Times"), rows)


def _label(name: str) -> tuple[Html, str]:
    shown = name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 2]}..."
    return tag("title", name), shown


def _cell(x: int, y: int, side: int, count: int, share: float, right: bool, about: str) -> Html:
    # The root keeps rare confusions visible.
    shade = 0.08 + 0.62 * share**0.5
    square = tag("rect", x=x, y=y, width=side - 1, height=side - 1, fill_opacity=shade)
    size = min(side * 0.42, 1.6 * side / len(str(count)), 13.0)
    number = tag("text", count, x=x + side / 2, y=y + side / 2, font_size=size)
    return tag(
        "g", tag("title", about), square, size >= 7 and number, class_="c0" if right else "c1"
    )
