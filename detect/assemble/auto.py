"""Fills in the config keys that are None, from the data and the machine."""

import copy
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from detect import ops
from detect.assemble import anchors, length, sizes
from detect.assemble.config import Config, flatten, set_value
from detect.assemble.datasets import RunData, trainable
from detect.assemble.objective import needs_images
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
REPEATS = 5
"""How often stored features are used."""
PIXELS_IN_A_STEP = 4 * 320**2
"""With stored features, larger crops come in smaller batches."""
HEAD_RATE = 5.0
"""With stored features there are few steps, and no pretrained backbone for large ones to harm."""
INIT_RATE = 0.2
"""The factor on the learning rate of a model that has already learnt every class."""


class Budget(NamedTuple):
    """How much training a machine can afford."""

    image_sizes: tuple[int, int]  # The least and the greatest side.
    crop: int  # The least side of a training crop.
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

    backbone = backbone_of(model)
    from_scratch = not config["init"] and config["pretrained"] == "none"
    stores_features = _stores_features(config, from_scratch)
    budget = _budget(stores_features)
    finetune = FinetuneDefaults() if from_scratch else backbone.finetune
    frozen = finetune.frozen_on_accelerator if devices.is_accelerator() else finetune.frozen_on_cpu

    knows_classes = start and continues and {*model["classes"]} <= {*start.model.spec["classes"]}

    # In order, since later choices read earlier ones.
    choices: dict[str, Callable[[], Any]] = {
        "model.image_size": lambda: sizes.image_size(config, samples, budget.image_sizes),
        "model.stride": lambda: sizes.stride(samples, model["image_size"]),
        "model.head.finest": lambda: model["stride"],
        "train.crop_size": lambda: sizes.crop_size(config, samples, budget.crop),
        "augment.image_size": lambda: model["image_size"],
        "augment.num_images": lambda: 4 if devices.is_accelerator() else 1,
        "train.repeats": lambda: REPEATS if stores_features else 1,
        "train.batch_size": lambda: _batch_size(config, len(samples), budget),
        "train.freeze": lambda: ["backbone"] if stores_features else list(frozen),
        "train.backbone_rate": lambda: finetune.learning_rate_factor,
        "train.head_rate": lambda: finetune.head_rate or (HEAD_RATE if stores_features else 1.0),
        "train.init_rate": lambda: INIT_RATE if knows_classes else 1.0,
        "data.canvas": lambda: _canvas(config),
        "data.max_boxes": lambda: _max_boxes(samples),
        "eval.metric": lambda: "top1" if label_only else run_data.first_source.default_metric,
    }
    unset = {key for key, value in flatten(config).items() if value is None}
    chosen = [key for key in choices if key in unset]
    for key in chosen:
        set_value(config, key, choices[key]())
    if (precision := devices.fastest(train["precision"])) != train["precision"]:
        train["precision"] = precision
        chosen.append("train.precision")
    if not length.is_timed(config):  # Otherwise this length is provisional.
        chosen += [f"train.{key}" for key in length.LENGTH_KEYS if train[key] is None]
    config = length.with_steps(config, _steps(config, len(samples), backbone.cost, budget))
    model, values = config["model"], flatten(config)
    if chosen:
        log.info("Chosen: %s.", ", ".join(f"{key}={json.dumps(values[key])}" for key in chosen))
    if isinstance(model.get("anchors"), int):
        model["anchors"] = _fit_anchors(config, samples)
    return config


def training_sizes(config: Config) -> list[Size]:
    """Lists the input sizes of training, smallest first. With `multi_scale` they are 32 apart."""
    height, width = as_size(config["train"]["crop_size"] or config["model"]["image_size"])
    if not config["train"]["multi_scale"]:
        return [(height, width)]
    low, high = (max(round(factor * width / 32), 1) for factor in config["train"]["multi_scale"])
    return [
        (32 * max(round(cells * height / width), 1), 32 * cells) for cells in range(low, high + 1)
    ]


def _stores_features(config: Config, from_scratch: bool) -> bool:
    """Unless the config says, features are stored on a CPU if the backbone may be frozen."""
    train = config["train"]
    if train["repeats"] is not None:
        return train["repeats"] > 1
    may_freeze = train["freeze"] in (None, ["backbone"]) and not from_scratch
    suits = family_of(config["model"]).stores_features and not train["multi_scale"]
    return may_freeze and suits and not (devices.is_accelerator() or needs_images(config))


def _canvas(config: Config) -> int:
    augment = config["augment"]
    if "scales" in augment and augment.get("image_size"):  # Its largest zoom is known.
        return round(max(augment["scales"]) * max(as_size(augment["image_size"])))
    return round(CANVAS_OVER_INPUT * max(map(max, training_sizes(config))))


def _budget(stores_features: bool) -> Budget:
    if not devices.is_accelerator():
        sides = (384, 640) if stores_features else (224, 384)
        return Budget(sides, 320, batch_size=8, epochs=20, min_steps=300, max_pixels=3.5e8)
    count = jax.device_count()
    return Budget((416, 640), 640, 32 * count, epochs=60, min_steps=1000, max_pixels=4e10 * count)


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


def _batch_size(config: Config, num_images: int, budget: Budget) -> int:
    multiple = jax.device_count() * config["train"]["micro_batches"]
    batch_size = min(budget.batch_size, max(num_images // 8, 8))
    if config["train"]["repeats"] > 1:
        pixels = math.prod(training_sizes(config)[0])
        batch_size = int(np.clip(round(PIXELS_IN_A_STEP / pixels), 2, batch_size))
    return multiple * math.ceil(batch_size / multiple)


def _steps(config: Config, num_images: int, cost: float, budget: Budget) -> int:
    if steps := config["train"]["steps"]:
        return steps
    if epochs := config["train"]["epochs"]:
        return length.steps_for_epochs(config, epochs, num_images)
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
