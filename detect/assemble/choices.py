"""The choices that a config leaves to the data and the machine, by setting a key to None."""

import copy
import functools
import json
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from detect import components, ops
from detect.assemble import anchoring, backbones
from detect.assemble.sources import Data, learnable
from detect.assemble.starts import suited_to_start
from detect.data import Samples
from detect.data.loader import box_capacity
from detect.engine import devices
from detect.errors import UserError
from detect.progress import log
from detect.settings import Config, flatten
from detect.structures import Size, as_size

CANVAS_OVER_INPUT = 5 / 3
"""Crops zoom in, so training keeps pictures this much larger than the input, if they are."""
SMALL_OBJECT_PIXELS = 24
"""The input is made large enough to give the typical object of the smallest class this side."""
# The rest is by whether there is an accelerator.
SIDES = {False: (224, 384), True: (416, 640)}
BATCH_FOR_EACH_DEVICE = {False: 8, True: 32}
EPOCHS = {False: 20, True: 60}
FEWEST_STEPS = {False: 300, True: 1000}
MOST_PIXELS_FOR_EACH_DEVICE = {False: 3.5e8, True: 4e10}
"""What training may look at in all: some minutes' work on two cores, or on one large GPU."""


def resolve(config: Config, found: Data) -> Config:
    """The config with its classes, and with every open choice made and announced."""
    config, samples = suited_to_start(copy.deepcopy(config)), learnable(config, found.splits.train)
    model, train, fast = config["model"], config["train"], devices.is_accelerator()
    model["classes"] = list(samples.classes)
    if found.taxonomy:
        model["tree"] = found.taxonomy.to_spec(np.unique(samples.labels).tolist())
    classifying = bool((samples.image_labels >= 0).all())
    _require_suitable_labels(config, classifying)
    care = backbones.care(config)

    # In order, since later choices read earlier ones.
    choices: dict[str, Callable[[], Any]] = {
        "model.image_size": lambda: _image_size(samples, fast),
        "model.stride": lambda: _stride(samples, model["image_size"]),
        "model.head.finest": lambda: model["stride"],
        "train.batch_size": lambda: _batch_size(len(samples), train["micro_batches"], fast),
        "train.steps": lambda: _steps(config, len(samples), care.cost, fast),
        "train.eval_every": lambda: math.ceil(train["steps"] / 6),
        "train.checkpoint_every": lambda: train["eval_every"],
        "train.log_every": lambda: min(math.ceil(train["steps"] / 24), 100),
        "train.freeze": lambda: [*care.frozen[fast]],
        "train.backbone_rate": lambda: care.rate,
        "data.canvas": lambda: round(CANVAS_OVER_INPUT * max(map(max, training_sizes(config)))),
        "data.max_boxes": lambda: box_capacity(samples),
        "eval.metric": lambda: "top1" if classifying else found.first_source.default_metric,
    }
    made, left_open = [], {key for key, value in flatten(config).items() if value is None}
    for key, choose in choices.items():
        if key in left_open:
            *groups, name = key.split(".")
            functools.reduce(dict.__getitem__, groups, config)[name] = choice = choose()
            made.append(f"{key}={json.dumps(choice)}")
    if made:
        log.info("Chosen: %s.", ", ".join(made))
    if isinstance(model.get("anchors"), int):
        model["anchors"] = _anchors(config, samples)
    return config


def training_sizes(config: Config) -> list[Size]:
    """The input sizes that training uses, smallest first. With `multi_scale` they are 32 apart."""
    height, width = as_size(config["model"]["image_size"])
    if not config["train"]["multi_scale"]:
        return [(height, width)]
    low, high = (max(round(factor * width / 32), 1) for factor in config["train"]["multi_scale"])
    return [
        (32 * max(round(cells * height / width), 1), 32 * cells) for cells in range(low, high + 1)
    ]


def _require_suitable_labels(config: Config, classifying: bool) -> None:
    family = config["model"]["fn"]
    if family == "detect.models:classifier" and not classifying:
        raise UserError(
            "A classifier needs a folder of pictures for each class, and this data has boxes."
        )
    if family.startswith("detect.models:") and family != "detect.models:classifier" and classifying:
        raise UserError(
            "A detector needs boxes, and this data has only a folder of pictures for each class. "
            "Check that its annotations lie in it, or train a classifier such as "
            "darknet19_imagenet."
        )


def _small_object(samples: Samples) -> float:
    """The side of the typical object of the smallest class, as a fraction of the picture."""
    plain = anchoring.ordinary(samples)
    sides = np.sqrt(anchoring.box_sizes(plain).prod(axis=1))
    return min((np.median(sides[plain.labels == x]) for x in np.unique(plain.labels)), default=1)


def _image_size(samples: Samples, fast: bool) -> int:
    # Enlarging the pictures beyond their own size would show nothing new.
    own = np.median(samples.sizes.max(axis=1))
    wanted = min(SMALL_OBJECT_PIXELS / _small_object(samples), float(own))
    return int(np.clip(32 * round(wanted / 32), *SIDES[fast]))


def _stride(samples: Samples, image_size: Any) -> int:
    """A grid on which a small object spans a few cells, or it would be placed poorly."""
    return 8 if _small_object(samples) * min(as_size(image_size)) < 2 * SMALL_OBJECT_PIXELS else 16


def _batch_size(pictures: int, micro_batches: int, fast: bool) -> int:
    parts = jax.device_count() * micro_batches
    wanted = min(
        BATCH_FOR_EACH_DEVICE[fast] * (jax.device_count() if fast else 1), max(pictures // 8, 8)
    )
    return parts * math.ceil(wanted / parts)


def _steps(config: Config, pictures: int, cost: float, fast: bool) -> int:
    budget = MOST_PIXELS_FOR_EACH_DEVICE[fast] * (jax.device_count() if fast else 1)
    affordable = budget / cost / math.prod(as_size(config["model"]["image_size"]))
    seen = min(EPOCHS[fast] * pictures, affordable)
    return max(round(seen / config["train"]["batch_size"]), FEWEST_STEPS[fast])


def _anchors(config: Config, samples: Samples) -> list[list[float]]:
    sizes = anchoring.input_sizes(config, samples)
    fitted = (
        anchoring.fitted_anchors(sizes, config["model"]["anchors"]).astype(float).round(1).clip(1.5)
    )
    shown = ", ".join(f"{width:g} x {height:g}" for width, height in fitted)
    log.info(
        "Anchors fitted, in input pixels: %s (mean IoU %.3f).", shown, ops.mean_iou(sizes, fitted)
    )
    return components.plain(fitted)
