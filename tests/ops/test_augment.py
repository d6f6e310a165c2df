import colorsys
import functools

import cv2
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from detect import ops
from detect.ops import windows
from detect.ops.resample import FILTERS, rotate
from detect.structures import Example, Targets
from tests.oracles.boxes import iou

FULL_IMAGE = np.float32([0, 0, 1, 1])
KEYS = jax.random.split(jax.random.key(0), 200)


def on_canvas(image):
    """Puts the image on a canvas whose unused part is white, so that a leak shows."""
    canvas = np.full((48, 64, 3), 255, np.uint8)
    canvas[: image.shape[0], : image.shape[1]] = image
    return canvas, np.int32(image.shape[:2])


@pytest.mark.parametrize(
    ("name", "flag", "size"),
    [
        ("linear", cv2.INTER_LINEAR, (17, 70)),
        ("area", cv2.INTER_AREA, (17, 23)),
        ("cubic", cv2.INTER_CUBIC, (57, 31)),
        ("lanczos", cv2.INTER_LANCZOS4, (57, 31)),
        ("smooth", None, (13, 70)),
    ],
)
def test_filters_agree_with_opencv_and_pillow(name, flag, size):
    image = np.random.default_rng(0).integers(60, 190, (40, 50, 3), np.uint8)
    pixels, inside = ops.warp(*on_canvas(image), FULL_IMAGE, size, weigh=FILTERS[name])
    if flag is None:
        expected = np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR))
    else:
        expected = cv2.resize(np.float32(image), size[::-1], interpolation=flag)
    away_from_the_border = np.s_[5:-5, 5:-5] if name in ("cubic", "lanczos") else np.s_[:]
    assert_allclose(pixels[away_from_the_border], expected[away_from_the_border], atol=1)
    assert inside.all()


def test_a_mirrored_window_that_reaches_outside():
    image = np.random.default_rng(0).integers(0, 200, (8, 8, 3), np.uint8)
    pixels, inside = ops.warp(*on_canvas(image), np.float32([1.5, 0, 0.5, 1]), (8, 8))
    assert_allclose(pixels, image[:, [7, 7, 7, 7, 7, 6, 5, 4]], atol=1e-3)
    assert_array_equal(inside[0, :, 0], [False] * 4 + [True] * 4)


def test_hsv_agrees_with_colorsys():
    colours = np.r_[np.random.default_rng(0).random((50, 3)), [[0, 0, 0], [1, 1, 1], [1, 1, 0]]]
    expected = []
    for h, s, v in (colorsys.rgb_to_hsv(*colour) for colour in colours):
        expected.append(colorsys.hsv_to_rgb((h - 0.3) % 1, min(s * 1.4, 1), v * 1.2))
    actual = ops.adjust_hsv(np.float32(colours * 255), hue=-0.3, saturation=1.4, value=1.2)
    assert_allclose(actual, np.minimum(np.array(expected) * 255, 255), atol=1e-2)


def test_an_object_stays_only_with_its_centre():
    targets = Targets.from_lists([[0.1, 0.1, 0.7, 0.3], [0.4, 0.1, 0.8, 0.3]], [0, 1], capacity=3)
    seen = ops.reframe(targets, np.float32([0.5, 0, 0, 0.5]), needs_centre=True)
    assert seen.mask.tolist() == [True, False, False]
    assert_allclose(seen.boxes[0], [0, 0.2, 0.8, 0.6], atol=1e-6)


def test_crops_keep_to_ssds_rules():
    box = [0.2, 0.3, 0.7, 0.9]
    crop = functools.partial(
        windows.random_iou_crop,
        frame=FULL_IMAGE,
        targets=Targets.from_lists([box], [0]),
        min_ious=[0.5],
    )
    crops = [c for c in np.asarray(jax.vmap(crop)(KEYS)) if (c != FULL_IMAGE).any()]
    assert 70 < len(crops) < 130  # One sampler, plus the whole image.
    for x1, y1, x2, y2 in crops:
        assert iou((x1, y1, x2, y2), box) >= 0.5
        assert 0.499 < (x2 - x1) / (y2 - y1) < 2.001
        assert min(x1, y1) >= 0 and max(x2, y2) <= 1.0001


RECIPES = {
    "ssd": functools.partial(ops.ssd_augment, fill=(0, 0, 0)),
    "darknet": ops.darknet_augment,
    "letterbox": functools.partial(
        ops.darknet_augment, letterbox=True, scales=(0.5, 1.2), exposure=1
    ),
    "flip": ops.flip_augment,
}


@pytest.mark.parametrize("name", RECIPES)
def test_boxes_follow_their_pixels(name):
    source = np.zeros((40, 50, 3), np.uint8)
    source[8:28, 5:25] = 255
    example = Example(
        *on_canvas(source), Targets.from_lists([[0.1, 0.2, 0.5, 0.7]], [0], capacity=2)
    )
    images, targets = jax.device_get(
        jax.jit(jax.vmap(lambda k: RECIPES[name](k, example, (64, 96))))(KEYS)
    )

    assert images.min() >= 0 and images.max() <= 255
    kept, boxes = targets.mask.any(axis=1), targets.boxes[targets.mask]
    assert kept.mean() > 0.7 and not targets.mask.all(axis=1).any()
    assert 0.3 < (boxes[:, ::2].mean(axis=1) > 0.5).mean() < 0.7  # Flips.
    for image, box in zip(images[kept, ..., 0], boxes, strict=True):
        rows, columns = np.nonzero(image > 0.6 * image.max())
        bright = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert_allclose(box * (96, 64, 96, 64), bright, atol=3)


def test_a_letterbox_keeps_the_images_shape():
    example = Example(
        *on_canvas(np.zeros((20, 40, 3), np.uint8)), Targets.from_lists([FULL_IMAGE], [0])
    )
    image, targets = ops.darknet_augment(
        KEYS[0], example, (32, 32), letterbox=True, jitter=0, exposure=1
    )
    assert_allclose(ops.to_centres(targets.boxes)[0, 2:], [1, 0.5], atol=1e-6)
    assert np.isclose(image, 127.5).mean() == 0.5


def test_rotation_and_the_classifiers_crop():
    source = np.random.default_rng(0).integers(0, 255, (20, 20, 3), np.uint8)
    assert_allclose(rotate(np.float32(source), 90, (20, 20)), np.rot90(source), atol=0.01)
    example = Example(*on_canvas(source), Targets.from_lists(image_label=3))
    plain = {"aspect": 1, "hue": 0, "saturation": 1, "exposure": 1, "flip": 0, "scales": (1, 1)}
    image, targets = ops.classifier_augment(KEYS[0], example, (20, 20), degrees=1e-4, **plain)
    assert_allclose(image, source, atol=0.1)
    assert targets.image_label == 3
