"""Builds the task, the plan and the evaluator that the engine runs, from a resolved config."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from detect import metrics
from detect.assemble import objective
from detect.assemble.auto import training_sizes
from detect.assemble.config import Config
from detect.assemble.datasets import trainable
from detect.common import components, pytrees
from detect.common.progress import log
from detect.data import Samples, Splits, order
from detect.data.loader import Loader
from detect.engine import devices
from detect.engine.plan import Plan
from detect.errors import UserError, suggest
from detect.inference.evaluator import Evaluator
from detect.inference.pipeline import Pipeline
from detect.metrics.scores import HEADLINES, headlines
from detect.models import build
from detect.models.spec import check_image_size, variable_shapes
from detect.models.transfer import PretrainedWeights, initialiser
from detect.structures import Size, Task, Tree


def build_evaluator(config: Config) -> Evaluator:
    """Builds what scores the model, and reports its loss."""
    section = config["eval"]
    if section["metric"] not in metrics.METRICS:
        advice = suggest(section["metric"], metrics.METRICS)
        raise UserError(f"eval.metric cannot be {section['metric']!r}. {advice}")
    return Evaluator(
        Pipeline.of(config["model"], config["train"]["precision"], section["image_size"]),
        section["metric"],
        batch_size=section["batch_size"],
        loss=None if objective.requests(config) else components.bind(config["loss"]),
        max_boxes=config["data"]["max_boxes"],
        deterministic=config["train"]["deterministic"],
    )


def size_schedule(config: Config) -> Callable[[int], Size]:
    """Returns a task's `size`."""
    return order.multi_scale(training_sizes(config), config["train"]["steps"], config["seed"])


def build_task(
    config: Config, splits: Splits, pretrained: PretrainedWeights | None, evaluator: Evaluator
) -> Task:
    """Builds what the engine trains, on images. `StoredFeatures` turns it into one on features."""
    model, freeze = build(**config["model"]), config["train"]["freeze"]
    saved = objective.load_teacher(config)
    teacher = build(**saved.spec) if saved else None
    for size in training_sizes(config):
        check_image_size(size)
        for network in filter(None, (model, teacher)):
            network.check_size(size)
    if freeze:
        _check_freeze_patterns(freeze, variable_shapes(model)["params"])

    loader = _build_loader(config, trainable(config, splits.train))
    return Task(
        init=initialiser(model, config["model"]["classes"], pretrained),
        batch=loader,
        size=size_schedule(config),
        loss=objective.batch_loss(config, teacher=teacher),
        evaluate=functools.partial(evaluator, splits.validation) if splits.validation else None,
        describe=loader.names,
        constants=saved.weights if saved else None,
    )


def own_task(config: Config, usual: Task) -> Task:
    """Returns what the config's `task` makes of the usual one."""
    if not config["task"]:
        return usual
    model, augment = build(**config["model"]), functools.partial(objective.augment_batch, config)
    task = components.supply(components.bind(config["task"]), model=model, augment=augment)(usual)
    if not isinstance(task, Task):
        raise UserError(f"{config['task']['fn']} must return a Task, and returns {task!r:.100}.")
    if task.evaluate is usual.evaluate or not (own := task.evaluate):
        return task
    if not (evaluate := usual.evaluate):
        raise UserError("The task has an evaluation, and the run has no validation split.")

    def with_usual_scores(params: Tree, stats: Tree) -> dict[str, Any]:
        """The model's threshold and the report rest on them."""
        scores = own(params, stats)
        return evaluate(params, stats) | scores

    return task._replace(evaluate=with_usual_scores)


def build_plan(config: Config, evaluate_start: bool = False) -> Plan:
    """Builds the settings that the engine trains with."""
    section, schedule = config["train"], components.bind(config["schedule"])
    learning_rate = config["optimizer"]["learning_rate"] * (section["init_rate"] or 1)
    factors = {"backbone": section["backbone_rate"], "neck": section["head_rate"]}
    factors["head"] = factors["neck"]
    same_name = {field: section[field] for field in section.keys() & Plan.__annotations__.keys()}
    return Plan(
        optimizer=components.bind(config["optimizer"]),
        schedule=lambda step: learning_rate * schedule(step, section["steps"]),
        learning_rate_factors={part: x for part, x in factors.items() if x not in (None, 1)},
        score_titles=headlines(dict.fromkeys(HEADLINES.keys() - {"recall"}) | config["eval"]),
        seed=config["seed"],
        evaluate_start=evaluate_start,
        select_by="top1" if config["eval"]["metric"] == "top1" else "map",
        **same_name,
    )


def _build_loader(config: Config, samples: Samples) -> Loader:
    section, batch_size = config["data"], config["train"]["batch_size"]
    if crowded := int((np.diff(samples.offsets) > section["max_boxes"]).sum()):
        log.info(
            "%d images have more than data.max_boxes = %d boxes, and give a random subset at "
            "each visit.",
            crowded,
            section["max_boxes"],
        )
    rows = _data_order(config, samples)
    if partners := config["augment"].get("num_images", 1) - 1:
        rows = order.with_partners(rows, partners, len(samples), batch_size, config["seed"])
    loader = Loader(
        samples,
        rows,
        longest=section["canvas"],
        capacity=section["max_boxes"],
        seed=config["seed"],
        prepare=functools.partial(trainable, config),
    )
    several_epochs = config["train"]["steps"] * batch_size > len(samples)
    if config["train"]["repeats"] > 1:
        log.info(
            "The backbone's features are stored, in %d MB at most.", section["feature_megabytes"]
        )
    elif section["keep_on_device"] and several_epochs and devices.has_room_for(loader.cache_bytes):
        loader.cache = devices.keep_on_device
        log.info("The images stay on the device, in %.0f MB.", loader.cache_bytes / 1e6)
    else:
        log.info("The images are decoded as they are needed.")
    return loader


def _data_order(config: Config, samples: Samples) -> order.Order:
    batch_size, seed = config["train"]["batch_size"], config["seed"]
    label_only = samples.image_labels >= 0
    if label_only.all() or not label_only.any():
        return order.shuffled(len(samples), batch_size, seed)
    share = config["data"]["label_share"]
    if not 0 < (count := round(share * batch_size)) < batch_size:
        raise UserError(
            f"data.label_share is {share}, so a batch of {batch_size} would not hold both images "
            "with boxes and images with only a label. Change the share, or raise train.batch_size."
        )
    return order.mixed(
        np.flatnonzero(~label_only), np.flatnonzero(label_only), count, batch_size, seed
    )


def _check_freeze_patterns(patterns: list[str], params: Tree) -> None:
    layers = {path.rpartition("/")[0] for path in pytrees.flatten(params)}
    for pattern in patterns:
        if not any(jax.tree.leaves(pytrees.mask(params, [pattern]))):
            raise UserError(
                f"train.freeze has {pattern}, which is no layer. {suggest(pattern, layers)}"
            )
