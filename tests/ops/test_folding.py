import numpy as np
from numpy.testing import assert_array_equal

from detect import ops


def reorg_of_a_count(channels, height, width):
    x = np.arange(channels * height * width).reshape(channels, height, width)
    return np.asarray(ops.reorg(x.transpose(1, 2, 0))).transpose(2, 0, 1)


def test_golden_reorgs():
    assert reorg_of_a_count(4, 2, 2).ravel().tolist() == [
        0,
        2,
        8,
        10,
        1,
        3,
        9,
        11,
        4,
        6,
        12,
        14,
        5,
        7,
        13,
        15,
    ]
    y = reorg_of_a_count(64, 26, 26)
    assert y[0, 0, :4].tolist() == [0, 2, 4, 6]
    assert (y[0, 1, 0], y[1, 0, 0], y[64, 0, 0], y[128, 0, 0]) == (26, 650, 1, 52)


def test_reorg_agrees_with_darknets_indices_on_a_wide_feature_map():
    channels, height, width = 8, 4, 6
    expected = [
        ((k % 2) * height * 2 + j * 2 + k // 2 // 2) * width * 2 + i * 2 + k // 2 % 2
        for k, j, i in np.ndindex(channels, height, width)
    ]
    assert reorg_of_a_count(channels, height, width).ravel().tolist() == expected


def test_space_to_depth_stacks_each_block():
    x = np.random.default_rng(0).random((2, 4, 6, 3))
    assert_array_equal(ops.space_to_depth(x)[1, 1, 2], x[1, 2:4, 4:6].ravel())
