"""A new detector and a new loss, from outside the package: objects as peaks of a heat map.

    detect train --config=examples/centres.py --workdir=runs/centres

The idea is CenterNet's (Zhou et al., 2019). Each cell gives a score for each class, and its
distances to the four sides of a box. Data, augmentation, devices, NMS and reports are inherited.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from detect import ops
from detect.configs import component, demo
from detect.nets import Network
from detect.structures import Loss, Model


class Head(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, maps, keys):
        x = nn.relu(nn.Conv(64, (3, 3), name="hidden")(maps[8]))
        start = nn.initializers.constant(-2.0)
        return nn.Conv(4 + self.classes, (1, 1), bias_init=start, name="output")(x)


def cells(outputs):
    """Splits one image's outputs into each cell's (x, y), its box and its logits."""
    rows, columns, fields = outputs.shape
    xy = (np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) / (columns, rows)
    reach, logits = jnp.split(outputs.reshape(-1, fields), [4], axis=1)
    return xy, np.tile(xy, 2) + jax.nn.sigmoid(reach) * np.array([-1, -1, 1, 1]), logits


def detector(classes, image_size, *, backbone):
    network = Network(backbone(), Head(len(classes)))

    def decode(outputs, size):
        _, boxes, logits = cells(outputs)
        return boxes, jax.nn.sigmoid(logits), None

    def loss(function, outputs, targets, size, images_seen):
        return function(cells(outputs), targets)

    owners = np.r_[[-1] * 4, : len(classes)]  # Each output's class, so --init matches by name.
    class_outputs = {"head/output/kernel": owners, "head/output/bias": owners}
    init = functools.partial(network.init, size=image_size)
    return Model(init, network.apply, decode, loss, class_outputs)


def heat_loss(outputs, targets, *, spread=0.2, box_weight=2.0):
    """Trains the class and box of the cells near an object's centre. `spread` sets how near."""
    xy, boxes, logits = outputs
    centre, size = jnp.split(ops.to_centres(targets.boxes), 2, axis=1)
    distance = jnp.square((xy[:, None] - centre) / (spread * size + 0.01)).sum(axis=-1)
    heat = jnp.exp(-distance / 2) * targets.mask  # (cells, boxes)
    wanted = (heat[..., None] * jax.nn.one_hot(targets.labels, logits.shape[1])).max(axis=1)
    terms = {
        "heat_loss": (jax.nn.softplus(logits) - wanted * logits).sum(),
        "box_loss": box_weight * (heat * (1 - ops.iou(boxes, targets.boxes))).sum(),
    }
    return Loss(terms, targets.mask.sum(), {})


def get_config():
    config = demo.get_config()
    shared = {key: config.model[key] for key in ("image_size", "backbone", "resize", "nms")}
    config.model = component("centres:detector", **shared)
    config.loss = component("centres:heat_loss")
    return config
