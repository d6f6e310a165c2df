import lxml.html
import numpy as np
import pytest

from detect.inference.draw import place_tags
from detect.report import charts


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([0.3, 1], [0, 0.2, 0.4, 0.6, 0.8, 1]),
        ([1, 1400], [0, 500, 1000, 1500]),
        ([-3, 4], [-4, -2, 0, 2, 4]),
        ([0], [0, 0.2]),
        ([900, 2, 1, 0.5], [0.1, 1, 10, 100, 1000]),
    ],
)
def test_ticks_are_round_and_cover_the_values(values, ticks):
    np.testing.assert_allclose(charts.Axis.around(values, may_be_logarithmic=True).ticks, ticks)


def points_of(xs, ys):
    (points,) = lxml.html.fromstring(charts.lines("t", {"a": (xs, ys)}, "x")).xpath("//@points")
    return [tuple(map(float, point.split(","))) for point in points.split()]


def test_a_line_runs_between_the_corners_and_skips_gaps():
    corners = [(charts.LEFT, charts.BOTTOM), (charts.RIGHT, charts.TOP)]
    assert points_of([0, 5, 10], [0, None, 1]) == corners
    assert len(points_of(range(50_000), range(50_000))) == charts.MAX_POINTS
    assert charts.lines("t", {"a": ([1], [None])}, "x") is None


def test_tags_stay_inside_the_image_and_off_each_other():
    boxes = np.array([[10, 20, 50, 60], [12, 22, 52, 62], [90, 0, 100, 30]])
    assert place_tags(boxes, [(30, 10)] * 3, (100, 100)) == [[10, 10], [12, 62], [70, 30]]


def test_tags_leave_crowded_small_objects_in_sight():
    corners = np.indices((10, 10)).reshape(2, -1).T * 10.0
    places = place_tags(np.hstack([corners, corners + 8]), [(30, 10)] * 100, (100, 140))
    assert any(places) and all(top >= 98 for _, top in filter(None, places))
