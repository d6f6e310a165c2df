"""A new augmentation, from outside the package: four images that meet at a random point.

    detect train --config=examples/mosaic.py --workdir=runs/mosaic

The idea is YOLOv4's (Bochkovskiy et al., 2020). Each image is scaled, perhaps mirrored, and laid
with one corner on that point, and what overhangs is cut off. The run's report shows the result.
"""

import jax
import jax.numpy as jnp
import numpy as np

from detect import ops
from detect.configs import component, demo

QUADRANTS = np.array([[-1, -1], [0, -1], [-1, 0], [0, 0]])
"""Where each image starts, from the meeting point and in units of its own width and height."""


def mosaic(key, example, size, dtype=jnp.float32, *, num_images=4, scales=(0.6, 1.1), visible=0.4):
    """`scales` bounds an image's share of a side. A box stays if `visible` of its area does."""
    if num_images != len(QUADRANTS):
        raise ValueError(f"A mosaic has four images, not {num_images}.")
    point_key, key = jax.random.split(key)
    point = jax.random.uniform(point_key, (2,), minval=0.3, maxval=0.7)

    def place(key, example, quadrant):
        scale_key, flip_key = jax.random.split(key)
        scale = jax.random.uniform(scale_key, minval=scales[0], maxval=scales[1])
        start = point + quadrant * scale
        window = jnp.concat([-start, 1 - start]) / scale  # The whole mosaic, as this image sees it.
        mirrored = window.at[::2].set(1 - window[::2])
        window = jnp.where(jax.random.bernoulli(flip_key), mirrored, window)
        pixels, inside = ops.warp(example.canvas, example.extent, window, size)
        targets = ops.reframe(example.targets, window)
        enough = ops.area(targets.boxes) >= visible * scale**2 * ops.area(example.targets.boxes)
        return pixels, inside, targets._replace(mask=targets.mask & enough)

    pixels, inside, targets = jax.vmap(place)(jax.random.split(key, num_images), example, QUADRANTS)
    image = jnp.select(list(inside), list(pixels), default=114)  # Grey where no image reaches.
    return image.astype(dtype), targets._replace(
        boxes=targets.boxes.reshape(-1, 4),
        labels=targets.labels.ravel(),
        mask=targets.mask.ravel(),
        image_label=targets.image_label[0],
    )


def get_config():
    config = demo.get_config()
    config.augment = component("mosaic:mosaic")
    return config
