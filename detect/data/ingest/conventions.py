"""Notices boxes that were written in another convention than their format's.

Boxes that leave their image prove nothing, since many data sets label the whole of an object that
the border cuts. The evidence is that the same numbers fit when they are read in another way.
"""

import enum
import math
from collections.abc import Sequence

import numpy as np

MAX_FRACTION = 1.5  # No box in fractions reaches further, and no real box in pixels ends sooner.

_MIN_COUNT = 5  # Fewer odd boxes than this are slips, and are repaired.
_MIN_SHARE = 0.2  # Of boxes that are impossible: inside out, or smaller than a pixel.
_MIN_OVERHANG_SHARE = 0.01  # A wrong convention moves few small boxes over the border.
_MAX_UNEXPLAINED = 0.05  # Of the misfits, how many the other convention may leave.
_SLACK = 0.1  # A box may overhang by this share of its side, and a pixel, and still fit.


class Convention(enum.Enum):
    """What the four numbers of a box mean."""

    CORNERS = "x1, y1, x2, y2"
    TOP_LEFT = "x, y, width, height"
    CENTRE = "centre x, centre y, width, height"


_MISTAKES = {  # By what the format expects, and what was written. The likelier comes first.
    Convention.TOP_LEFT: {
        Convention.CORNERS: "corners in place of width and height",
        Convention.CENTRE: "the centre in place of the top-left corner",
    },
    Convention.CENTRE: {
        Convention.CORNERS: "corners in place of centre, width and height",
        Convention.TOP_LEFT: "the top-left corner in place of the centre",
    },
    Convention.CORNERS: {},  # Sizes in place of corners turn boxes inside out.
}
_FRACTIONS = (
    "lie within the first pixel. They are probably fractions of the image, but this format holds "
    "pixels. Export them again."
)
_KEYPOINTS = "are probably followed by keypoints, not polygons. Export them as boxes alone."
_SWAPPED = (
    "end before they start. The numbers probably use the wrong convention for this format, such "
    "as x, y, width, height instead of corners. Export them again."
)


def wrong_convention(boxes: np.ndarray, sizes: np.ndarray, convention: Convention) -> str | None:
    """Returns why the boxes of one file are not in its format's convention, or None if they are.

    Args:
        boxes: (m, 4) x1, y1, x2, y2 in pixels, converted as the format prescribes, and neither
            ordered nor clipped.
        sizes: (m, 2) the height and width of each box's image.
        convention: How the format writes a box.

    Returns:
        Sentences that name the cause and the fix, to follow the file's name and a colon.
    """
    causes = wrong_conventions(boxes, sizes, convention, np.zeros(len(boxes), int))
    return next(iter(causes.values()), None)


def wrong_conventions(
    boxes: np.ndarray,
    sizes: np.ndarray,
    convention: Convention,
    groups: np.ndarray,
    areas: np.ndarray | None = None,
    keypoints: np.ndarray | None = None,
) -> dict[int, str]:
    """Judges groups of boxes apart, as `wrong_convention` does.

    Returns a cause for each group that is wrong, under the index of its first odd box.

    Args:
        groups: (m,) the index of each box's file or folder.
        areas: (m,) the areas that the annotations state, or 0.
        keypoints: (m,) whether the box came from a row that `looks_like_keypoints`.
    """

    def count(mask: np.ndarray) -> np.ndarray:
        return np.bincount(groups[mask], minlength=len(totals))

    def blame(odd: np.ndarray, needed: np.ndarray | float, cause: str) -> None:
        """Blames the groups with as many odd boxes as needed, unless they have a cause already."""
        counts = count(odd)
        guilty = (counts > 0) & (counts >= needed) & ~blamed
        blamed[guilty] = True
        rows = np.flatnonzero(odd & guilty[groups])
        for group, first in zip(*np.unique(groups[rows], return_index=True), strict=True):
            causes[int(rows[first])] = f"{counts[group]:,} of all {totals[group]:,} boxes {cause}"

    causes: dict[int, str] = {}
    totals = np.bincount(groups)
    blamed = np.zeros(len(totals), bool)
    # Among many groups, chance alone puts several odd boxes into one.
    enough = _MIN_COUNT + int(math.log2(np.count_nonzero(totals) or 1))
    many = np.maximum(enough, _MIN_SHARE * totals)
    most = np.maximum(min(enough, len(boxes)), totals / 2)

    blame(_in_fractions(boxes, sizes), np.minimum(many, totals), _FRACTIONS)
    if keypoints is not None:
        blame(keypoints, most, _KEYPOINTS)
    blame(_is_swapped(boxes), many, _SWAPPED)

    sideways, vertical = _overhangs(boxes, sizes)
    misfits = sideways | vertical
    # A wrong convention moves boxes along both axes, where a conveyor leads them over one border.
    suspect = (count(sideways) > 0) & (count(vertical) > 0)
    suspect &= count(misfits) >= np.maximum(enough, _MIN_OVERHANG_SHARE * totals)
    for written, mistake in _MISTAKES[convention].items():
        advice = (
            f"when read as {written.value}. The numbers probably use the wrong convention, with "
            f"{mistake}. Export them again as {convention.value}"
        )
        if written is Convention.CORNERS and areas is not None and areas.any():
            others = _read_as(written, boxes, convention)
            matches = _has_area(others, areas) & ~_has_area(boxes, areas)
            blame(matches, most, f"have their stated area only {advice}.")
        if suspect.any():
            others = _read_as(written, boxes, convention)
            left = count(_is_swapped(others) | np.logical_or(*_overhangs(others, sizes)))
            cause = f"leave their image, but fit {advice}, or clip them if they are right."
            blame(misfits & suspect[groups], left / _MAX_UNEXPLAINED, cause)
    return causes


def looks_like_keypoints(values: Sequence[float]) -> bool:
    """Tells whether a row of fractions is a centre, a size and keypoints, rather than a polygon.

    A few polygons pass too, so it takes many such rows to judge a file.
    """
    x, y, width, height = values[:4]
    if not (width / 2 - 0.01 <= min(x, 1 - x) and height / 2 - 0.01 <= min(y, 1 - y)):
        return False
    points = [point for point in zip(values[4::2], values[5::2], strict=True) if any(point)]
    if not points:  # Hidden keypoints are written as zeros.
        return True

    def is_inside(px: float, py: float) -> bool:
        return abs(px - x) <= (0.5 + _SLACK) * width and abs(py - y) <= (0.5 + _SLACK) * height

    def is_amid(value: float, others: Sequence[float]) -> bool:
        return abs(2 * value - min(others) - max(others)) < (max(others) - min(others)) / 2

    if not all(is_inside(*point) for point in points):
        return False
    # A polygon's second vertex would lie among the others, and its first on their edge.
    xs, ys = zip(*points, strict=True)
    return not is_inside(width, height) or (is_amid(x, xs) and is_amid(y, ys))


def _in_fractions(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    tiny = (boxes[:, 2] <= MAX_FRACTION) & (boxes[:, 3] <= MAX_FRACTION)
    rows = boxes[tiny]
    in_range = (np.abs(rows) <= MAX_FRACTION).all(axis=1) & (sizes[tiny] > MAX_FRACTION).all(axis=1)
    tiny[tiny] = in_range & (rows % 1).any(axis=1)
    return tiny


def _is_swapped(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 0] > boxes[:, 2]) | (boxes[:, 1] > boxes[:, 3])


def _overhangs(boxes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether each box clearly leaves its image sideways, and whether up or down."""

    def overhangs(low: np.ndarray, high: np.ndarray, side: np.ndarray) -> np.ndarray:
        return np.maximum(-low, high - side) > _SLACK * np.abs(high - low) + 1

    x1, y1, x2, y2 = boxes.T
    return overhangs(x1, x2, sizes[:, 1]), overhangs(y1, y2, sizes[:, 0])


def _has_area(boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    own = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    return (np.abs(own - areas) < 1e-3 * areas) & ~_is_swapped(boxes)


def _read_as(written: Convention, boxes: np.ndarray, assumed: Convention) -> np.ndarray:
    """Recovers the numbers of boxes that were read as a point and a size, and reads them anew."""
    size = boxes[:, 2:] - boxes[:, :2]
    point = boxes[:, :2] + size / 2 if assumed is Convention.CENTRE else boxes[:, :2]
    if written is Convention.CORNERS:
        return np.hstack([point, size])
    low = point - size / 2 if written is Convention.CENTRE else point
    return np.hstack([low, low + size])
