"""Optimisers. A config's optimiser is called with `learning_rate`, a schedule, as optax's are."""

import jax
import optax

from detect.structures import Tree


def _kernels(params: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, x: x.ndim > 1 and not _is_bias(path), params)


def _biases(params: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, _: _is_bias(path), params)


def _is_bias(path: tuple) -> bool:
    return jax.tree_util.keystr(path[-1:], simple=True) == "bias"


def sgd(
    learning_rate: optax.ScalarOrSchedule,
    *,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 5e-4,
    bias_rate: float = 1.0,
) -> optax.GradientTransformation:
    """SGD as Caffe and darknet run it: the kernels' decay joins the gradient before momentum.

    `bias_rate` multiplies the learning rate of biases; Caffe's SSD doubles it.
    """
    return optax.chain(
        optax.add_decayed_weights(weight_decay, _kernels),
        optax.masked(optax.scale(bias_rate), _biases),
        optax.sgd(learning_rate, momentum or None, nesterov),
    )


def adamw(
    learning_rate: optax.ScalarOrSchedule,
    *,
    b1: float = 0.9,
    b2: float = 0.999,
    weight_decay: float = 0.01,
) -> optax.GradientTransformation:
    """Adam with decoupled weight decay, on kernels only."""
    return optax.adamw(learning_rate, b1, b2, weight_decay=weight_decay, mask=_kernels)
