"""A classifier with batch norm, dropout and two input sizes, and nothing of detection."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from detect.engine.plan import Plan
from detect.nets.layers import BatchNorm, dropout
from detect.structures import Loss, Task

LABELS = np.arange(64) % 2
IMAGES = np.float32(
    np.random.default_rng(0).normal(size=(64, 8, 8, 2)) + np.eye(2)[LABELS, None, None]
)


class Toy(nn.Module):
    @nn.compact
    def __call__(self, x, keys=None):
        x = nn.Conv(8, (3, 3), use_bias=False, name="conv")(x)
        x = nn.relu(BatchNorm(name="norm")(x)(x)).mean(axis=(1, 2))
        return nn.Dense(2, name="out")(x if keys is None else dropout(x, keys, 0.25))


def init(key):
    variables = jax.jit(Toy().init)(key, IMAGES[:1])
    return variables["params"], variables["stats"]


def batch(step, positions):
    rows = (8 * step + positions) % 64
    return IMAGES[rows], LABELS[rows]


def loss(params, stats, examples, keys, images_seen, size):
    x, labels = examples
    logits, new = Toy().apply(
        {"params": params, "stats": stats}, x[:, :size, :size], keys, mutable=["stats"]
    )
    terms = {"class_loss": optax.softmax_cross_entropy_with_integer_labels(logits, labels)}
    return Loss(terms, jnp.ones(len(x)), {"logits": logits}), new["stats"]


def evaluate(params, stats):
    logits = jax.jit(Toy().apply)({"params": params, "stats": stats}, IMAGES)
    return {"score": float((logits.argmax(axis=1) == LABELS).mean())}


TASK = Task(init, batch, lambda step: (8, 6)[step % 2], loss, evaluate)
plan = functools.partial(
    Plan, optimizer=optax.sgd, schedule=lambda _: 0.5, steps=10, batch_size=8, log_every=1
)
