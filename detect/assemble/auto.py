"""Fills in the config keys that are None, from the data and the machine."""

import copy
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from detect import ops
from detect.assemble import anchors
from detect.assemble.config import Config, flatten, set_value
from detect.assemble.datasets import RunData, trainable
from detect.assemble.weights import Start, adapt_to_init, continues_model
from detect.common.progress import log
from detect.data import Samples
from detect.data.loader import MAX_BOXES, box_capacity
from detect.engine import devices
from detect.errors import UserError
from detect.interop.backbones import FinetuneDefaults, backbone_of
from detect.models.family import family_of
from detect.models.spec import check_image_size
from detect.structures import Size, as_size

CANVAS_OVER_INPUT = 5 / 3
"""Crops zoom in, so training keeps images this much larger than the input, if they are."""
SMALL_OBJECT_PIXELS = 24
"""The input is made large enough to give the median object of the smallest class this side."""
INIT_RATE = 0.2
"""The factor on the learning rate of a model that has already learnt every class."""


class Budget(NamedTuple):
    """How much training a machine can afford."""

    image_sizes: tuple[int, int]  # The least and the greatest side.
    batch_size: int
    epochs: int
    min_steps: int
    max_pixels: float  # Over the whole run: some minutes' work.


def resolve(config: Config, run_data: RunData, start: Start | None = None) -> Config:
    """Returns the config with its classes and with every open choice made, and logs the choices."""
    continues = continues_model(config, start)
    config = adapt_to_init(copy.deepcopy(config), start)
    model, train = config["model"], config["train"]
    samples = trainable(config, run_data.splits.train)
    model["classes"] = list(samples.classes)
    if run_data.taxonomy:
        model["tree"] = run_data.taxonomy.to_spec(np.unique(samples.labels).tolist())
    label_only = bool((samples.image_labels >= 0).all())
    _require_suitable_labels(config, label_only)
    if model["image_size"]:
        check_image_size(model["image_size"])

    budget, backbone = _budget(), backbone_of(model)
    from_scratch = not config["init"] and config["pretrained"] == "none"
    finetune = FinetuneDefaults() if from_scratch else backbone.finetune
    frozen = finetune.frozen_on_accelerator if devices.is_accelerator() else finetune.frozen_on_cpu

    knows_classes = start and continues and {*model["classes"]} <= {*start.model.spec["classes"]}

    # In order, since later choices read earlier ones.
    choices: dict[str, Callable[[], Any]] = {
        "model.image_size": lambda: _image_size(samples, budget),
        "model.stride": lambda: _stride(samples, model["image_size"]),
        "model.head.finest": lambda: model["stride"],
        "train.batch_size": lambda: _batch_size(len(samples), train["micro_batches"], budget),
        "train.steps": lambda: _steps(config, len(samples), backbone.cost, budget),
        "train.eval_every": lambda: math.ceil(train["steps"] / 6),
        "train.checkpoint_every": lambda: train["eval_every"],
        "train.log_every": lambda: min(math.ceil(train["steps"] / 24), 100),
        "train.freeze": lambda: list(frozen),
        "train.backbone_rate": lambda: finetune.learning_rate_factor,
        "train.init_rate": lambda: INIT_RATE if knows_classes else 1.0,
        "data.canvas": lambda: round(CANVAS_OVER_INPUT * max(map(max, training_sizes(config)))),
        "data.max_boxes": lambda: _max_boxes(samples),
        "eval.metric": lambda: "top1" if label_only else run_data.first_source.default_metric,
    }
    unset = {key for key, value in flatten(config).items() if value is None}
    chosen = []
    for key, choose in choices.items():
        if key in unset:
            value = choose()
            set_value(config, key, value)
            chosen.append(f"{key}={json.dumps(value)}")
    if chosen:
        log.info("Chosen: %s.", ", ".join(chosen))
    if isinstance(model.get("anchors"), int):
        model["anchors"] = _fit_anchors(config, samples)
    return config


def training_sizes(config: Config) -> list[Size]:
    """Lists the input sizes of training, smallest first. With `multi_scale` they are 32 apart."""
    height, width = as_size(config["model"]["image_size"])
    if not config["train"]["multi_scale"]:
        return [(height, width)]
    low, high = (max(round(factor * width / 32), 1) for factor in config["train"]["multi_scale"])
    return [
        (32 * max(round(cells * height / width), 1), 32 * cells) for cells in range(low, high + 1)
    ]


def _budget() -> Budget:
    if not devices.is_accelerator():
        return Budget((224, 384), batch_size=8, epochs=20, min_steps=300, max_pixels=3.5e8)
    count = jax.device_count()
    return Budget((416, 640), 32 * count, epochs=60, min_steps=1000, max_pixels=4e10 * count)


def _require_suitable_labels(config: Config, label_only: bool) -> None:
    kind = family_of(config["model"]).kind
    if kind == "classifier" and not label_only:
        raise UserError(
            "A classifier needs a folder of images for each class, and this data has boxes."
        )
    if kind == "detector" and label_only:
        raise UserError(
            "A detector needs boxes, and this data has only a folder of images for each class. "
            "Check that its annotations are in it, or train a classifier such as "
            "darknet19_imagenet."
        )


def _small_object_side(samples: Samples) -> float:
    """Returns the median side of the smallest class's objects, as a fraction of the image."""
    samples = anchors.without_ignored(samples)
    sides = np.sqrt(anchors.box_sizes(samples).prod(axis=1))
    medians = (np.median(sides[samples.labels == label]) for label in np.unique(samples.labels))
    return min(medians, default=1)


def _image_size(samples: Samples, budget: Budget) -> int:
    # Enlarging the images beyond their own size would show nothing new.
    native = float(np.median(samples.sizes.max(axis=1)))
    side = min(SMALL_OBJECT_PIXELS / _small_object_side(samples), native)
    return int(np.clip(32 * round(side / 32), *budget.image_sizes))


def _stride(samples: Samples, image_size: Any) -> int:
    """Chooses a grid on which a small object spans a few cells, or it would be located poorly."""
    pixels = _small_object_side(samples) * min(as_size(image_size))
    return 8 if pixels < 2 * SMALL_OBJECT_PIXELS else 16


def _batch_size(num_images: int, micro_batches: int, budget: Budget) -> int:
    multiple = jax.device_count() * micro_batches
    batch_size = min(budget.batch_size, max(num_images // 8, 8))
    return multiple * math.ceil(batch_size / multiple)


def _steps(config: Config, num_images: int, cost: float, budget: Budget) -> int:
    affordable = budget.max_pixels / cost / math.prod(as_size(config["model"]["image_size"]))
    images_seen = min(budget.epochs * num_images, affordable)
    return max(round(images_seen / config["train"]["batch_size"]), budget.min_steps)


def _max_boxes(samples: Samples) -> int:
    if (usual := np.quantile(np.diff(samples.offsets), 0.9)) > MAX_BOXES:
        raise UserError(
            f"A tenth of the images have {usual:,.0f} boxes or more, and training takes up to "
            f"{MAX_BOXES:,} in each. Cut the images into tiles, or set data.max_boxes to train on "
            "a random subset of each image's boxes."
        )
    return box_capacity(samples)


def _fit_anchors(config: Config, samples: Samples) -> list[list[float]]:
    sizes = anchors.box_sizes_on_input(config, samples)
    fitted = anchors.fit_anchors(sizes, config["model"]["anchors"]).astype(float).round(1).clip(1.5)
    shown = ", ".join(f"{width:g} x {height:g}" for width, height in fitted)
    log.info(
        "Anchors fitted, in input pixels: %s (mean IoU %.3f).", shown, ops.mean_iou(sizes, fitted)
    )
    return fitted.tolist()
