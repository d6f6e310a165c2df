"""Trains on a frozen backbone's stored features, so that it runs once for many steps.

A *view* is one augmented image. Its feature maps are computed when a step first needs them, and
used `train.repeats` times (data echoing, Choi et al., 2019). Views come in rounds that fit in
`data.feature_megabytes`. Each is a function of the seed and its number, so a run that resumes, or
runs on other devices, computes the same ones.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

from detect.assemble.auto import training_sizes
from detect.assemble.config import Config
from detect.assemble.objective import augment_batch, batch_loss, needs_images
from detect.assemble.task import own_task, size_schedule
from detect.common import pytrees
from detect.data import order
from detect.engine import devices
from detect.engine.step import example_keys
from detect.errors import UserError
from detect.inference.hoisting import hoist
from detect.models import build
from detect.structures import Example, Loss, Targets, Task, Tree, Weights


class Quantised(NamedTuple):
    """A feature map in a byte for each value."""

    values: Int8[Array, "... h w c"]
    scale: Float[Array, "... 1 1 c"]

    @classmethod
    def of(cls, x: Float[Array, "... h w c"]) -> "Quantised":
        """Rounds each channel to 127 steps on either side of zero."""
        scale = jnp.abs(x).max(axis=(-3, -2), keepdims=True).astype(jnp.float32) / 127
        return cls(jnp.round(x / jnp.maximum(scale, 1e-30)).astype(jnp.int8), scale)


class View(NamedTuple):
    """An augmented image as the layers after the backbone see it."""

    features: dict[int, Quantised]
    targets: Targets

    @classmethod
    def of(cls, features: dict[int, Array], targets: Targets) -> "View":
        """Makes the view of a batch of one image."""
        view = cls({stride: Quantised.of(x) for stride, x in features.items()}, targets)
        return jax.tree.map(lambda x: x[0], view)

    def restored(self, dtype: np.dtype) -> dict[int, Array]:
        """Returns the feature maps, which a network takes in the place of images."""
        return {stride: (x.values * x.scale).astype(dtype) for stride, x in self.features.items()}


def tasks_by_length(
    config: Config, images: Task, weights: Callable[[], Weights]
) -> Callable[[Config], Task]:
    """Returns a function from the config, at any length, to its task. All have the same loss.

    `weights` is called only if features are stored, for the backbone's.
    """
    if config["train"]["repeats"] == 1:
        return lambda config: own_task(config, images._replace(size=size_schedule(config)))
    if needs_images(config):
        raise UserError("A teacher, a task, or a loss that takes the image needs train.repeats=1.")
    stored = StoredFeatures(config, images, weights())
    return lambda config: stored.task(config["train"]["steps"])


class StoredFeatures:
    """Turns a task on images into the same task on the features of the backbone in `weights`."""

    def __init__(self, config: Config, images: Task, weights: Weights) -> None:
        section, network = config["train"], build(**config["model"]).network
        trained = pytrees.flatten({"backbone": weights[0].get("backbone", {})})
        if not network or not all(pytrees.matches(path, section["freeze"]) for path in trained):
            raise UserError(
                f"train.repeats is {section['repeats']}, which needs an anchor_free or a YOLO "
                "model whose whole backbone is frozen. Set train.freeze=backbone, or "
                "train.repeats=1."
            )
        size, *other_sizes = training_sizes(config)
        if other_sizes:
            raise UserError("train.multi_scale needs train.repeats=1.")

        def compute(weights: Weights, step: Array, position: Array, example: Example) -> View:
            keys = example_keys(jnp.uint32(config["seed"]), step, position)
            with devices.matmul_precision(section["precision"]):
                image, targets, _ = augment_batch(config, keys, example, size)
                return View.of(network.features(*weights, image), targets)

        self._config, self._images = config, images
        self._compute = hoist(compute, jax.device_put(weights))

    def task(self, steps: int) -> Task:
        """Returns the task of a run of this length."""
        section, seed = self._config["train"], self._config["seed"]
        batch_size, repeats = section["batch_size"], section["repeats"]
        room = views_in_memory(self._config, self._first_view)
        views = math.ceil(steps * batch_size / repeats)
        per_round = max(math.ceil(views / math.ceil(views / room)), batch_size)
        numbers = order.repeated(per_round, repeats, batch_size, seed)
        view = functools.lru_cache(per_round)(self._view)

        def describe(step: int, positions: np.ndarray) -> list[str]:
            assert self._images.describe
            sources = map(self._source, numbers(step, positions).ravel().tolist())
            return [name for source in sources for name in self._images.describe(*source)]

        batch, loss = view_batches(view, numbers), view_loss(self._config)
        return self._images._replace(batch=batch, loss=loss, describe=describe)

    @functools.cached_property
    def _first_view(self) -> View:
        return self._view(0)

    def _view(self, number: int) -> View:
        source = self._source(number)
        return jax.device_get(self._compute(*source, self._images.batch(*source)))

    def _source(self, number: int) -> tuple[int, np.ndarray]:
        """Returns the step and the position at which the task on images has this view."""
        step, position = divmod(number, self._config["train"]["batch_size"])
        return step, np.array([position], np.int32)


def views_in_memory(config: Config, view: View) -> int:
    """Returns how many views like this one may be stored at a time."""
    view_bytes = sum(x.nbytes for x in jax.tree.leaves(view))
    room = int(1e6 * config["data"]["feature_megabytes"] / view_bytes)
    return max(room, config["train"]["batch_size"])


def view_batches(view: Callable[[int], View], numbers: order.Order) -> Callable[..., View]:
    """Returns a task's `batch`, from each view by its number and the order of those numbers."""

    def batch(step: int, positions: np.ndarray) -> View:
        stacked = pytrees.stack([*map(view, numbers(step, positions).ravel().tolist())])
        return jax.tree.map(lambda x: x.reshape(positions.shape + x.shape[1:]), stacked)

    return batch


def view_loss(config: Config) -> Callable[..., tuple[Loss, Tree]]:
    """Returns a task's `loss`, on views."""
    dtype = devices.compute_dtype(config["train"]["precision"])
    return batch_loss(
        config, lambda _, keys, views, size: (views.restored(dtype), views.targets, keys)
    )
