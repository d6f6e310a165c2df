"""A detector with no NMS: object queries, attention and one-to-one matching, as in DETR.

    detect train --config=examples/detr.py --workdir=runs/detr

DETR (Carion et al., 2020) needs a long training, so this borrows from later papers. Queries start
as the feature map's best boxes, which each layer refines (Deformable DETR). They attend mostly to
their own box (SMCA). In training, more queries start from jittered true boxes (DN-DETR).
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


def moved(boxes, by):
    """Shifts and scales (x, y, width, height) boxes, in proportion to their size."""
    centre, size = jnp.split(boxes, 2, axis=-1)
    return jnp.concat([centre + size * by[..., :2], size * jnp.exp(by[..., 2:])], axis=-1)


class Decoder(nn.Module):
    classes: int
    queries: int
    layers: int
    width: int = 64

    def guess(self, x, boxes):
        x = nn.relu(nn.Dense(self.width)(x))
        logits = nn.Dense(self.classes, bias_init=nn.initializers.constant(-4.0))(x)
        return logits, moved(boxes, nn.Dense(4, kernel_init=nn.initializers.zeros)(x))

    @nn.compact
    def __call__(self, maps, targets):
        """Returns a list of sets of (logits, boxes). The last is the answer."""
        batch, rows, columns, _ = maps[16].shape
        xy = (np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) / (columns, rows)
        memory = nn.LayerNorm()(nn.Dense(self.width)(maps[16])).reshape(batch, -1, self.width)
        sets = [self.guess(memory, np.c_[xy, np.full_like(xy, 0.3)])]
        best = jax.lax.top_k(sets[0][0].max(axis=-1), self.queries)[1][..., None]
        x, boxes = (jnp.take_along_axis(cells, best, axis=1) for cells in (memory, sets[0][1]))
        if targets is not None:  # Padding becomes a box in the middle, to be taken as background.
            hints = jnp.where(targets.mask[..., None], ops.to_centres(targets.boxes), 0.5)
            hints = moved(hints, 0.15 * jax.random.normal(self.make_rng("noise"), hints.shape))
            boxes = jnp.concat([boxes, hints], axis=1)
            x = jnp.pad(x, ((0, 0), (0, hints.shape[1]), (0, 0)))
        hinted = np.arange(x.shape[1]) >= self.queries
        apart = hinted[:, None] == hinted  # Or the real queries would copy from the hints.
        places = memory + nn.Dense(self.width)(xy * 4 - 2)
        for _ in range(self.layers):
            boxes = jax.lax.stop_gradient(boxes)
            x = x + nn.Dense(self.width)(boxes * 4 - 2)
            offset = (xy - boxes[..., None, :2]) / (boxes[..., None, 2:] + 0.05)
            near = -6 * jnp.square(offset).sum(axis=-1)[:, None]
            attend = functools.partial(nn.dot_product_attention, bias=near)
            x = nn.LayerNorm()(x + nn.MultiHeadAttention(4, attention_fn=attend)(x, places))
            x = nn.LayerNorm()(x + nn.MultiHeadAttention(4)(x, mask=apart))
            x = nn.LayerNorm()(x + nn.Dense(self.width)(nn.relu(nn.Dense(2 * self.width)(x))))
            logits, boxes = self.guess(x, boxes)
            sets += [(logits[:, part], boxes[:, part]) for part in (hinted, ~hinted) if part.any()]
        return [(logits, ops.to_corners(boxes)) for logits, boxes in sets]


def detector(classes, image_size, *, backbone, queries=12, layers=2):
    network = Network(backbone(), Decoder(len(classes), queries, layers))

    def decode(sets, size):
        logits, boxes = sets[-1]
        return boxes, jax.nn.sigmoid(logits), None

    def loss(function, sets, targets, size, images_seen):
        *earlier, last = (function(outputs, targets) for outputs in sets)
        auxiliary = sum(term for each in earlier for term in each.terms.values())
        return Loss(last.terms | {"auxiliary_loss": auxiliary}, last.count)

    init = functools.partial(network.init, size=image_size)
    return Model(init, network.apply, decode, loss, {}, postprocess=ops.top_detections)


def get_config():
    config = demo.get_config()
    shared = {key: config.model[key] for key in ("image_size", "backbone", "resize", "nms")}
    config.model = component("detr:detector", **shared)
    config.loss = component("detect.losses:set_loss")
    config.optimizer.learning_rate = 0.003
    config.train.clip_norm = 1.0
    return config
