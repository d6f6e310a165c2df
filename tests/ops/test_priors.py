import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect import UserError, ops

MAP_SIZES_300, MAP_SIZES_512 = (38, 19, 10, 5, 3, 1), (64, 32, 16, 8, 4, 2, 1)
STEPS = (8, 16, 32, 64, 100, 300)
COCO_SIZES = (21, 45, 99, 153, 207, 261, 315)
SIZES_512 = (35.84, 76.8, 153.6, 230.4, 307.2, 384, 460.8, 537.6)


def at_512(sizes):
    ratios = [[2], *[[2, 3]] * 4, [2], [2]]
    steps = (8, 16, 32, 64, 128, 256, 512)
    return ops.ssd_priors(
        512,
        MAP_SIZES_512,
        sizes=sizes,
        aspect_ratios=ratios,
        steps=steps,
        steps_at=512,
        clip="none",
    )


PORTS = {
    "ssd-tf2": lambda: ops.ssd_priors(300, MAP_SIZES_300),
    "caffe": lambda: ops.ssd_priors(300, MAP_SIZES_300, steps=STEPS, clip="none"),
    "ssd.pytorch": lambda: ops.ssd_priors(300, MAP_SIZES_300, steps=STEPS, clip="centres"),
    "torchvision": lambda: ops.ssd_priors(
        300, MAP_SIZES_300, steps=STEPS, sizes=COCO_SIZES, clip="sizes"
    ),
    "caffe 512": lambda: at_512([int(size) for size in SIZES_512]),
    "uncut 512": lambda: at_512(SIZES_512),
}
# The sums of the corners, of their squares and of the areas, and one that depends on the order.
CHECKSUMS = {
    "ssd-tf2": (17464.0000, 11813.8921, 276.9555, 185879.6823),
    "caffe": (17775.7867, 12456.9410, 328.0601, 189781.1241),
    "ssd.pytorch": (17772.5867, 12449.8758, 327.7188, 189747.5618),
    "torchvision": (17775.7867, 12335.2934, 228.6190, 187074.3979),
    "caffe 512": (49128.0000, 33405.0647, 536.4667, 516092.7317),
    "uncut 512": (49128.0000, 33415.5294, 545.1642, 516417.4130),
}
ROWS = {  # index: (ssd-tf2's, Caffe's)
    0: ((0, 0, 0.063158, 0.063158), (-0.036667, -0.036667, 0.063333, 0.063333)),
    1: ((0, 0, 0.083869, 0.083869), (-0.057377, -0.057377, 0.084044, 0.084044)),
    2: ((0, 0, 0.083869, 0.048513), (-0.057377, -0.022022, 0.084044, 0.048689)),
    3: ((0, 0, 0.048513, 0.083869), (-0.022022, -0.057377, 0.048689, 0.084044)),
    4: ((0, 0, 0.089474, 0.063158), (-0.010000, -0.036667, 0.090000, 0.063333)),
    5780: ((0, 0, 0.199521, 0.084051), (-0.146538, -0.031068, 0.199872, 0.084402)),
    8728: ((0.06, 0.06, 0.94, 0.94), (0.06, 0.06, 0.94, 0.94)),
    8729: ((0.019375, 0.019375, 0.980625, 0.980625), (0.019375, 0.019375, 0.980625, 0.980625)),
    8731: ((0.188873, 0, 0.811127, 1), (0.188873, -0.122254, 0.811127, 1.122254)),
}


def checksums(corners):
    b = np.asarray(corners, np.float64)
    weights = np.outer(1 + np.arange(len(b)) % 7, 1 + np.arange(4))
    return b.sum(), (b**2).sum(), (b[:, 2:] - b[:, :2]).prod(axis=1).sum(), (weights * b).sum()


@pytest.mark.parametrize("port", PORTS)
def test_golden_checksums(port):
    priors = ops.join_levels(PORTS[port]())
    assert_allclose(checksums(priors[:, :4]), CHECKSUMS[port], rtol=2e-8, atol=2e-4)
    assert_allclose(priors[:, 4:], np.tile([0.1, 0.1, 0.2, 0.2], (len(priors), 1)), rtol=1e-7)


@pytest.mark.parametrize(("column", "port"), [(0, "ssd-tf2"), (1, "caffe")])
def test_golden_rows(column, port):
    priors = np.asarray(ops.join_levels(PORTS[port]()))
    assert_allclose(priors[list(ROWS), :4], [row[column] for row in ROWS.values()], atol=1e-6)


def test_level_shapes():
    shapes = [level[..., :4].reshape(len(level), -1).shape for level in PORTS["ssd-tf2"]()]
    assert shapes == [(1444, 16), (361, 24), (100, 24), (25, 24), (9, 16), (1, 16)]
    assert [level.size // 8 for level in at_512(SIZES_512)] == [16384, 6144, 1536, 384, 96, 16, 4]


def test_one_variance_is_repeated_and_four_are_kept():
    assert_allclose(ops.prior_box(300, 1, 30)[0, 4:], [0.1] * 4)
    assert_allclose(ops.prior_box(300, 1, 30, variances=[1, 2, 3, 4])[0, 4:], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_size": 30, "variances": [0.1, 0.2]}, "one or four"),
        ({"min_size": 0}, "positive"),
        ({"min_size": 30, "max_size": 20}, "at least min_size"),
        ({"min_size": 30, "clip": "corner"}, "Did you mean corners"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(UserError, match=message):
        ops.prior_box(300, 38, **arguments)


def test_without_a_max_size_there_is_one_square_and_ratios_are_not_repeated():
    centres = ops.to_centres(ops.prior_box(100, 1, 20, aspect_ratios=[1, 4, 0.25])[:, :4])
    assert_allclose(centres[:, 2:], [[0.2, 0.2], [0.4, 0.1], [0.1, 0.4]], atol=1e-6)


def test_a_wide_input_has_square_priors_in_pixels():
    pixels = ops.prior_box((100, 300), (2, 3), 20)[:, :4] * np.array([300, 100, 300, 100])
    expected = [[x - 10, y - 10, x + 10, y + 10] for y in (25, 75) for x in (50, 150, 250)]
    assert_allclose(pixels, expected, atol=1e-4)


def test_fixed_steps_are_ignored_at_another_input_size():
    map_sizes = (64, 32, 16, 8, 6, 4)
    priors = ops.join_levels(ops.ssd_priors(512, map_sizes, steps=STEPS))
    assert len(priors) == 24656
    assert_allclose(priors, ops.join_levels(ops.ssd_priors(512, map_sizes)))
