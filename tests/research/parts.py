"""A researcher's own parts: ordinary Flax modules, and losses that ask for more."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from detect import losses, ops
from detect.configs import component, demo
from detect.interop.backbones import Backbone
from detect.nets import Network
from detect.structures import Model


def convert(state, config):
    return {
        "params/backbone/conv/kernel": state["conv.weight"].transpose(2, 3, 1, 0),
        "params/backbone/norm/scale": state["bn.weight"],
        "params/backbone/norm/bias": state["bn.bias"],
        "batch_stats/backbone/norm/mean": state["bn.running_mean"],
        "batch_stats/backbone/norm/var": state["bn.running_var"],
    }


@Backbone(convert=convert)
class Patches(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        x = nn.Conv(4, (8, 8), 8, use_bias=False, name="conv")(images / 255)
        norm = nn.BatchNorm(not train, momentum=0.5, axis_name="batch", name="norm")
        return {8: nn.relu(norm(x))}


class Queries(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, maps, *, deterministic, targets):
        x = nn.Dropout(0.1, deterministic=deterministic)(maps[8]).reshape(maps[8].shape[0], -1, 4)
        self.sow("diagnostics", "x", x)
        calls = self.variable("counters", "calls", jnp.zeros, (), jnp.int32)
        if targets is not None:
            x += nn.Embed(self.classes, 4, name="hint")(targets.labels[:, :1])
            calls.value += not self.is_initializing()
        boxes = ops.to_corners(nn.sigmoid(nn.Dense(4, name="boxes")(x)))
        return nn.Dense(self.classes, name="classes")(x), boxes


def detector(classes, image_size, *, backbone):
    network = Network(backbone(), Queries(len(classes)))
    return Model(
        functools.partial(network.init, size=image_size),
        network.apply,
        decode=lambda outputs, size: (outputs[1], nn.sigmoid(outputs[0]), None),
        loss=lambda function, outputs, targets, *_: function(outputs, targets),
        class_outputs={},
        postprocess=ops.top_detections,
    )


def curious_loss(outputs, targets, *, teacher, ema, image, weights, ema_weights):
    def distance(a, b):
        return sum(jnp.abs(x).max() for x in jax.tree.leaves(jax.tree.map(jnp.subtract, a, b)))

    scalars = {"from_teacher": distance(ema, teacher), "lag": distance(weights[0], ema_weights[0])}
    return losses.set_loss(outputs, targets)._replace(scalars=scalars, images={"input": image})


def nan_in_the_loss(outputs, targets):
    loss = losses.set_loss(outputs, targets)
    bad = jnp.log(-1 - outputs[0] ** 2).sum()
    return loss._replace(terms=loss.terms | {"bad_loss": bad})


def nan_in_the_gradient(outputs, targets):
    loss = losses.set_loss(outputs, targets)
    bad = jnp.sqrt(0 * outputs[0]).sum()
    return loss._replace(terms=loss.terms | {"bad_loss": bad})


def doubled(task, *, model, augment, factor=2.0):
    def loss(params, stats, examples, keys, images_seen, size, *, constants):
        images, targets, keys = augment(keys, examples, size)
        outputs, stats = model.apply(params, stats, images, keys, targets=targets)
        loss = jax.vmap(losses.set_loss)(outputs, targets)
        return loss._replace(terms=jax.tree.map(lambda x: constants * x, loss.terms)), stats

    return task._replace(
        loss=loss, constants=np.float32(factor), evaluate=lambda *_: {"mine": factor}
    )


def get_config():
    config = demo.get_config()
    shared = {"resize": config.model.resize, "nms": config.model.nms}
    backbone = component("tests.research.parts:Patches")
    config.model = component(
        "tests.research.parts:detector", image_size=32, backbone=backbone, **shared
    )
    config.augment = component("detect.ops:flip_augment")
    config.loss = component("detect.losses:set_loss")
    config.train.update(steps=3, batch_size=4, log_every=1, average_decay=0.9)
    return config
