import numpy as np
import pytest

from detect import ops
from detect.inference import tiling

NMS = {"iou_threshold": 0.45, "across_classes": False, "max_detections": 5}


def seen_in(tile, boxes, labels, rng):
    """A detector that is as sure of a fragment as of an object, and blind to what is tiny."""
    x1, y1, x2, y2 = tile.corners
    shown = (boxes - (x1, y1, x1, y1)).clip(0, (x2 - x1, y2 - y1) * 2)
    sides = (shown[:, 2:] - shown[:, :2]) / (x2 - x1, y2 - y1)
    visible = (sides.min(axis=1) > 0) & (sides.max(axis=1) > 0.05)
    return shown[visible], rng.uniform(0.5, 1, visible.sum()).astype("f"), labels[visible]


@pytest.mark.parametrize("size", [(1000, 1500), (140, 3000), (90, 400), (700, 131)])
def test_objects_of_every_size_come_out_whole_and_once(size):
    rng, extent, count = np.random.default_rng(0), np.array(size[::-1]), 150
    sides = np.exp(rng.uniform(np.log(8), np.log(extent), (count, 2)))
    low = (rng.uniform(-0.1, 1.1, (count, 2)).clip(0, 1) * (extent - sides)).clip(0)
    boxes, labels = np.hstack([low, low + sides]), np.arange(count, dtype=np.int32)

    tiles = tiling.tiles(size, (100, 100))
    found, scores, ids = tiling.merge(tiles, [seen_in(t, boxes, labels, rng) for t in tiles], NMS)
    assert sorted(ids) == list(labels) and (np.diff(scores) <= 0).all()
    assert ops.paired_iou(found, boxes[ids]).min() > 0.999


def merged(in_first_tile, in_whole):
    """The labels that come of (box, score, label) in a corner tile and in the whole image."""
    tiles = tiling.tiles((200, 200), (100, 100))
    found = [in_first_tile, *[[]] * (len(tiles) - 2), in_whole]
    rows = [np.reshape([[*box, score, label] for box, score, label in x], (-1, 6)) for x in found]
    parts = [(x[:, :4], x[:, 4].astype("f"), x[:, 5].astype(np.int32)) for x in rows]
    return tiling.merge(tiles, parts, NMS)[2].tolist()


def test_a_part_of_a_better_object_of_its_class_is_dropped():
    part, whole = [40, 40, 70, 70], [([30, 30, 170, 190], 0.9, 0)]
    assert merged([(part, 0.8, 0)], whole) == [0]
    assert merged([(part, 0.95, 0)], whole) == [0, 0]
    assert merged([(part, 0.8, 1)], whole) == [0, 1]


def test_the_surest_tile_decides_the_classes_of_an_object():
    box, shifted = [40, 40, 70, 70], [42, 41, 71, 70]
    assert merged([(box, 0.9, 0)], [(shifted, 0.8, 1)]) == [0]
    assert merged([(box, 0.9, 0), (box, 0.5, 1)], [(shifted, 0.8, 1), (box, 0.6, 2)]) == [0, 1]


def test_an_image_near_the_size_of_the_input_is_one_tile():
    (tile,) = tiling.tiles((120, 90), (100, 100))
    assert tile.corners.tolist() == [0, 0, 90, 120]
