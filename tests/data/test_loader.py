import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from detect.data import Samples, decode, order, synthetic
from detect.data.loader import Loader, box_capacity, padded_targets
from detect.data.resize import preprocess, resize
from detect.engine import devices

POSITIONS = np.arange(4).reshape(1, 1, 4)


def with_counts(counts):
    boxes = [[[0, 0, k + 1, 5] for k in range(count)] for count in counts]
    labels = [list(range(count)) for count in counts]
    return Samples.from_lists(
        ["a"], range(len(counts)), None, [(10, 20)] * len(counts), boxes, labels
    )


def test_each_epoch_has_every_row_once_even_when_batches_span_epochs():
    rows = order.shuffled(6, 4, seed=0)
    stream = np.concatenate([rows(step, np.arange(4)) for step in range(3)])
    assert sorted(stream[:6]) == sorted(stream[6:]) == list(range(6))
    assert (stream[:6] != stream[6:]).any()
    assert_array_equal(rows(1, np.array([2, 3])), stream[6:8])
    assert sorted(order.shuffled(2, 4, seed=0)(5, np.arange(4))) == [0, 0, 1, 1]


@pytest.mark.parametrize("longest", [64, 500])
def test_cached_and_streamed_batches_are_the_same(longest):
    samples = synthetic.draw_samples("train", 6)
    rows = order.shuffled(6, 4, seed=0)
    streamed = Loader(samples, rows, longest=longest, capacity=2, seed=0)
    cached = Loader(samples, rows, longest=longest, capacity=2, seed=0)
    cached.cache = devices.keep_on_device
    for step in range(3):
        jax.tree.map(assert_array_equal, streamed(step, POSITIONS), cached(step, POSITIONS))
    first = jax.tree.map(lambda x: x[0, 0, 0], streamed(0, POSITIONS))
    height, width = first.extent
    image = decode(samples.pictures[rows(0, POSITIONS).ravel()[0]])
    assert max(height, width) == min(longest, max(image.shape))
    assert_array_equal(first.canvas[:height, :width], resize(image, (height, width)))


def test_targets_are_fractions_and_crowded_images_give_a_seeded_subset():
    samples, rows = with_counts([1, 0, 9]), np.array([0, 1, 2, 2])
    targets = padded_targets(samples, rows, 3, seeds=[0, 1, 2, 3])
    assert targets.mask.sum(axis=1).tolist() == [1, 0, 3, 3]
    assert_allclose(targets.boxes[0, 0], [0, 0, 0.05, 0.5])
    assert len(set(targets.labels[2])) == 3 and set(targets.labels[2]) != set(targets.labels[3])
    assert_allclose(targets.boxes[2, :, 2], (targets.labels[2] + 1) / 20)


def test_one_crowded_image_does_not_set_the_capacity():
    assert box_capacity(with_counts([2] * 500 + [3000])) == 64
    assert box_capacity(with_counts([2, 40])) == 40
    assert box_capacity(with_counts([300] * 5)) == 300


@pytest.mark.parametrize("mode", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("shape", [(300, 500), (701, 333)])
def test_boxes_map_back_to_the_original_pixels(mode, shape):
    image = np.zeros((*shape, 3), np.uint8)
    image[200:280, 150:300] = 255
    pixels, placement = preprocess(image, (96, 96), mode=mode)
    rows, columns = np.nonzero(pixels[..., 0] > 129)
    box = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]) / 96
    assert pixels.shape == (96, 96, 3)
    assert_allclose(placement.to_pixels(box)[0], [150, 200, 300, 280], atol=max(shape) / 96 * 0.6)


def test_smooth_shrinking_skips_no_pixel():
    stripes = np.zeros((800, 800, 3), np.uint8)
    stripes[:, ::8] = 240
    assert_allclose(resize(stripes, (100, 100)), 30, atol=1)
    assert not resize(stripes, (100, 100), "linear").any()


def test_darknets_filter_aligns_the_corners():
    ramp = np.tile(np.uint8([0, 90, 180])[None, :, None], (2, 1, 3))
    assert resize(ramp, (2, 7), "darknet")[0, :, 0].tolist() == [0, 30, 60, 90, 120, 150, 180]


def test_mixed_batches_spread_the_second_set_evenly():
    rows = order.mixed(np.arange(6), np.arange(100, 104), 2, 8, seed=0)
    first, second = rows(0, np.arange(8)), rows(1, np.arange(8))
    assert (first >= 100).tolist() == [False, False, False, True] * 2
    assert sorted(first[first < 100]) == list(range(6))
    assert sorted([*first[first >= 100], *second[second >= 100]]) == [100, 101, 102, 103]
    assert_array_equal(rows(1, np.arange(4, 8)), second[4:])


def test_sizes_change_every_ten_steps_and_end_large():
    size_at = order.multi_scale([1, 2, 3], 1000, seed=0)
    sizes = np.array([size_at(step) for step in range(1000)]).reshape(-1, 10)
    assert (sizes == sizes[:, :1]).all()
    assert set(sizes[:, 0]) == {1, 2, 3}
    assert (sizes[-5:] == 3).all()
