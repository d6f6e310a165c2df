import functools

import jax
import numpy as np
import pytest

from detect import UserError, ops
from detect.structures import Example, Targets

KEYS = jax.random.split(jax.random.key(0), 60)
SIZE = (48, 64)
PLAIN = {"hue": 0.0, "saturation": 1.0, "exposure": 1.0}
COLOURS = np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]])


def example(label):
    """A black 60 x 100 image with one box of its label's colour, 20 pixels wide and 12 high."""
    canvas = np.full((64, 104, 3), 255, np.uint8)
    canvas[:60, :100] = 0
    canvas[42:54, 10:30] = COLOURS[label]
    targets = Targets.from_lists([[0.1, 0.7, 0.3, 0.9]], [label], capacity=2)
    return Example(canvas, np.int32([60, 100]), targets)


def augmented(num_images, **options):
    examples = jax.tree.map(lambda *x: np.stack(x), *map(example, range(4)))
    augment = functools.partial(ops.crop_augment, num_images=num_images, **PLAIN | options)
    source = examples if num_images == 4 else example(0)
    return jax.device_get(jax.jit(jax.vmap(lambda key: augment(key, source, SIZE)))(KEYS))


@pytest.mark.parametrize("num_images", [1, 4])
def test_each_box_is_round_its_own_pixels(num_images):
    images, targets = augmented(num_images, image_size=100, min_visible=0.0, focus=0.5, mosaic=0.8)
    assert np.isfinite(targets.boxes).all()
    assert targets.mask.sum(axis=1).max() == num_images and not targets.mask.any(axis=1).all()
    for image, boxes, labels, mask in zip(images, *targets[:3], strict=True):
        for label, colour in enumerate(COLOURS):
            rows, columns = np.nonzero(np.abs(image - colour).max(axis=-1) < 100)
            own = boxes[mask & (labels == label)] * np.tile(SIZE[::-1], 2)
            if len(own):
                drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
                assert own[0] == pytest.approx(drawn, abs=1.01)
            else:  # At most a sliver.
                assert min(len(set(rows)), len(set(columns))) <= 2


def test_a_focused_crop_holds_its_object_whole_at_the_size_of_prediction():
    _, targets = augmented(1, image_size=(120, 300), scales=(1, 1), stretch=1.0, focus=1.0)
    sides = (targets.boxes[:, 0, 2:] - targets.boxes[:, 0, :2]) * SIZE[::-1]
    assert targets.mask[:, 0].all() and sides == pytest.approx(np.tile([40, 24], (60, 1)), abs=0.01)


def test_a_box_that_is_mostly_cut_off_is_dropped():
    options = {"image_size": 100, "scales": (1, 1), "stretch": 1.0, "focus": 0.0}
    _, targets = augmented(1, min_visible=0.5, **options)
    shown = np.asarray(ops.area(targets.boxes[:, 0])) * np.prod(SIZE) / (20 * 12)
    assert (targets.mask[:, 0] == (shown >= 0.5)).all() and ((shown > 0.1) & (shown < 0.5)).any()


def test_other_numbers_of_images_are_refused():
    with pytest.raises(UserError, match="1 image or 4"):
        augmented(2)
