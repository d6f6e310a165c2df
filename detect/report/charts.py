"""Charts as inline SVG, which needs no plotting library and keeps every name as text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect.report.markup import Html, tag

WIDTH, HEIGHT = 380, 230
LEFT, RIGHT, TOP, BOTTOM = 46, 366, 10, 192
"""The edges of the plot inside a chart."""
MAX_POINTS = 400
MAX_DOTS = 25
COLOURS = 8
"""The number of colours that the style sheet defines."""

Series = Mapping[str, tuple[Any, Any]]
"""The x and y values of each line, by its name. None and NaN are left out."""


class Axis(NamedTuple):
    """A range that runs from its first tick to its last."""

    ticks: np.ndarray
    logarithmic: bool = False

    @classmethod
    def around(cls, values: ArrayLike, *, may_be_logarithmic: bool = False) -> "Axis":
        """Makes round ticks that cover 0 and the values, or powers of ten for a wide range."""
        values = np.asarray(values, float)
        low, high = values.min(initial=0), values.max(initial=0)
        if may_be_logarithmic and low == 0 and high > 30 * np.median(values) > 0:
            top = math.ceil(math.log10(high))
            bottom = max(math.floor(math.log10(values[values > 0].min())), top - 6)
            return cls(10.0 ** np.arange(bottom, top + 1), True)
        rough = (high - low or 1) / 5
        steps = np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(rough))
        step = steps[steps >= rough * 0.999][0]
        first = math.floor(low / step)
        return cls(step * np.arange(first, max(math.ceil(high / step - 1e-6), first + 1) + 1))

    def place(self, values: ArrayLike, start: float, end: float) -> np.ndarray:
        """Converts values to positions on an axis that runs from `start` to `end`."""
        points = np.clip(values, *self.ticks[[0, -1]]), self.ticks[[0, -1]]
        at, span = map(np.log, points) if self.logarithmic else points
        return np.interp(at, span, (start, end))


UNIT = Axis.around([1])


def lines(
    title: str, series: Series, x_label: str, y: Axis | None = None, *, rule: float | None = None
) -> Html | None:
    """Draws a line chart, with a vertical line at x = `rule`. Returns None if it has no points."""
    points = {name: _downsample(*values) for name, values in series.items()}
    all_points = np.hstack([np.zeros((2, 0)), *points.values()])
    if not all_points.size:
        return None
    x, y = Axis.around(all_points[0]), y or Axis.around(all_points[1], may_be_logarithmic=True)
    marks, entries = [], []
    for index, (name, (xs, ys)) in enumerate(points.items()):
        xs, ys = x.place(xs, LEFT, RIGHT), y.place(ys, BOTTOM, TOP)
        dots = zip(xs, ys, strict=True) if len(xs) <= MAX_DOTS else ()
        line = tag("polyline", points=_points(xs, ys))
        circles = (tag("circle", cx=at_x, cy=at_y, r=2.2) for at_x, at_y in dots)
        marks.append(tag("g", tag("title", name), line, circles, class_=_colour(index)))
        if len(xs) and list(series) != [title]:
            entries.append(_legend_entry(name, index))
    if rule is not None:
        rule_x = x.place(rule, LEFT, RIGHT)
        marks.append(tag("path", d=f"M{rule_x:.1f} {TOP}V{BOTTOM}", class_="rule"))
    return _chart(title, entries, x, x_label, y, marks)


def histogram(title: str, values: np.ndarray, x_label: str, x: Axis | None = None) -> Html | None:
    """Draws a histogram. Returns None if there are no values."""
    if not len(values):
        return None
    integers = values.dtype.kind in "iu"
    x = x or Axis.around([max(values.max() + 1, 5) if integers else max(values.max(), 0)])
    span = round(x.ticks[-1])
    bins = next(n for n in range(50, 0, -1) if span % n == 0) if integers else 40
    # The nudge keeps a value on the edge of a bin from being rounded into the one before.
    counts = np.bincount(np.minimum(x.place(values, 0, bins) + 1e-9, bins - 1).astype(int))
    y, width = Axis.around([max(int(counts.max()), 5)]), (RIGHT - LEFT) / bins
    bars = []
    for index, top in enumerate(y.place(counts, BOTTOM, TOP)):
        if counts[index]:
            count, left = tag("title", f"{counts[index]:,}"), LEFT + index * width
            bars.append(tag("rect", count, x=left, y=top, width=width - 1, height=BOTTOM - top))
    return _chart(title, [], x, x_label, y, [tag("g", bars, class_=_colour(0))])


def curve(title: str, note: str, xs: np.ndarray, curves: Sequence[Any]) -> Html:
    """Draws small curves on the unit square, without axes. A curve that is None is skipped."""
    marks = [tag("path", d="M50 0V70M0 35H100", class_="grid")]
    for index, ys in enumerate(curves):
        if ys is not None:
            points = _points(100 * xs, 70 - 70 * np.array(ys))
            area = tag("polygon", points=f"0,70 {points} 100,70") if len(curves) == 1 else None
            marks.append(tag("g", area, tag("polyline", points=points), class_=_colour(index)))
    caption = tag("figcaption", tag("span", title), tag("b", note))
    plot = tag("svg", marks, viewBox="0 0 100 70", role="img", aria_label=title)
    return tag("figure", caption, plot, class_="curve")


def legend(names: Sequence[str]) -> Html:
    """Draws the legend for lines in this order."""
    return tag(
        "p", (_legend_entry(name, index) for index, name in enumerate(names)), class_="legend"
    )


def _chart(
    title: str, entries: list[Html], x: Axis, x_label: str, y: Axis, marks: list[Html]
) -> Html:
    xs, ys = x.place(x.ticks, LEFT, RIGHT), y.place(y.ticks, BOTTOM, TOP)
    frame = [tag("path", d="".join(f"M{LEFT} {at:.1f}H{RIGHT}" for at in ys), class_="grid")]
    for tick, at in zip(y.ticks, ys, strict=True):
        frame.append(tag("text", _short(tick), x=LEFT - 6, y=at + 4, text_anchor="end"))
    for tick, at in zip(x.ticks, xs, strict=True):
        frame.append(tag("text", _short(tick), x=at, y=BOTTOM + 16, text_anchor="middle"))
    frame.append(tag("text", x_label, x=(LEFT + RIGHT) / 2, y=HEIGHT - 5, text_anchor="middle"))
    plot = tag("svg", frame, marks, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=title)
    below = tag("p", entries, class_="legend") if entries else None
    return tag("figure", tag("figcaption", title), plot, below, class_="chart")


def _downsample(xs: ArrayLike, ys: ArrayLike) -> np.ndarray:
    """Returns the finite points as (2, n). Above `MAX_POINTS`, neighbours are averaged."""
    points = np.array([xs, ys], float)
    points = points[:, np.isfinite(points[1])]
    if points.shape[1] <= MAX_POINTS:
        return points
    return np.column_stack([part.mean(axis=1) for part in np.array_split(points, MAX_POINTS, 1)])


def _points(xs: np.ndarray, ys: np.ndarray) -> str:
    return " ".join(map("{:.1f},{:.1f}".format, xs.tolist(), ys.tolist()))


def _colour(index: int) -> str:
    colour = f"c{index % COLOURS}"
    return f"{colour} dashed" if index // COLOURS % 2 else colour


def _legend_entry(name: str, index: int) -> Html:
    return tag("span", tag("i", class_=_colour(index)), name)


def _short(value: float) -> str:
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.3g}{letter}"
    return f"{value:.3g}"
