"""A resolved config as the task, the plan and the evaluator that the engine runs."""

import functools

import jax
import numpy as np

from detect import components, metrics, variables
from detect.assemble.choices import training_sizes
from detect.assemble.sources import learnable
from detect.data import Samples, Splits, order
from detect.data.loader import Loader
from detect.engine import devices
from detect.engine.plan import Plan
from detect.errors import UserError, suggest
from detect.evaluation import Evaluator
from detect.inference import Pipeline
from detect.models import build
from detect.models.spec import Spec, variable_shapes
from detect.models.transfer import Donor, initialiser
from detect.progress import log
from detect.settings import Config
from detect.structures import Example, Loss, Size, Task, Tree


def evaluator(config: Config) -> Evaluator:
    """What scores the model of a resolved config, with its loss."""
    section = config["eval"]
    if section["metric"] not in metrics.METRICS:
        advice = suggest(section["metric"], metrics.METRICS)
        raise UserError(f"eval.metric cannot be {section['metric']!r}. {advice}")
    dtype = devices.compute_dtype(config["train"]["precision"])
    return Evaluator(
        Pipeline.of(config["model"], dtype, section["image_size"]),
        section["metric"],
        batch_size=section["batch_size"],
        loss=components.bind(config["loss"]),
        capacity=config["data"]["max_boxes"],
    )


def task(config: Config, splits: Splits, start: Donor | None, evaluate: Evaluator) -> Task:
    """What the engine trains, for a resolved config."""
    spec: Spec = config["model"]
    model, dtype = build(**spec), devices.compute_dtype(config["train"]["precision"])
    augment, loss_function = components.bind(config["augment"]), components.bind(config["loss"])
    frozen, sizes = config["train"]["freeze"], training_sizes(config)
    for size in sizes:
        model.check_size(size)
    if frozen:
        _check_patterns(frozen, variable_shapes(model)["params"])

    def loss(
        params: Tree, stats: Tree, examples: Example, keys: Tree, images_seen: Tree, size: Size
    ) -> tuple[Loss, Tree]:
        augment_keys, network_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        images, targets = jax.vmap(lambda key, one: augment(key, one, size, dtype=dtype))(
            augment_keys, examples
        )
        fixed = {k: v for k, v in variables.flatten(stats).items() if variables.matches(k, frozen)}
        outputs, stats = model.apply(
            params, stats, images.astype(dtype), network_keys, variables.unflatten(fixed)
        )
        of_one = functools.partial(model.loss, loss_function)
        return jax.vmap(lambda *one: of_one(*one, size, images_seen))(outputs, targets), stats

    loader = _loader(config, learnable(config, splits.train))
    return Task(
        init=initialiser(model, spec["classes"], start),
        batch=loader,
        size=order.multi_scale(sizes, config["train"]["steps"], config["seed"]),
        loss=loss,
        evaluate=functools.partial(evaluate, splits.validation) if splits.validation else None,
        describe=loader.names,
    )


def plan(config: Config) -> Plan:
    """How the engine trains, for a resolved config."""
    section, schedule = config["train"], components.bind(config["schedule"])
    rate = config["optimizer"]["learning_rate"]
    shared = {field: section[field] for field in section.keys() & Plan.__annotations__.keys()}
    return Plan(
        optimizer=components.bind(config["optimizer"]),
        schedule=lambda step: rate * schedule(step, section["steps"]),
        rates={"backbone": factor} if (factor := section["backbone_rate"]) else {},
        seed=config["seed"],
        select_by="top1" if config["eval"]["metric"] == "top1" else "map",
        **shared,
    )


def _loader(config: Config, samples: Samples) -> Loader:
    section, batch_size = config["data"], config["train"]["batch_size"]
    if crowded := int((np.diff(samples.offsets) > section["max_boxes"]).sum()):
        log.info(
            "%d pictures have more than data.max_boxes = %d boxes, and give a random subset at "
            "each visit.",
            crowded,
            section["max_boxes"],
        )
    loader = Loader(
        samples,
        _order(config, samples),
        longest=section["canvas"],
        capacity=section["max_boxes"],
        seed=config["seed"],
    )
    revisits = config["train"]["steps"] * batch_size > len(samples)
    if section["keep_on_device"] and revisits and devices.has_room_for(loader.bytes_to_keep):
        loader.keep = devices.resident
        log.info("The pictures stay on the device, in %.0f MB.", loader.bytes_to_keep / 1e6)
    else:
        log.info("The pictures are decoded as they are needed.")
    return loader


def _order(config: Config, samples: Samples) -> order.Order:
    batch_size, seed, label_only = (
        config["train"]["batch_size"],
        config["seed"],
        samples.image_labels >= 0,
    )
    if label_only.all() or not label_only.any():
        return order.shuffled(len(samples), batch_size, seed)
    share = config["data"]["label_share"]
    if not 0 < (count := round(share * batch_size)) < batch_size:
        raise UserError(
            f"data.label_share is {share}, so a batch of {batch_size} would not hold both pictures "
            "with boxes and pictures with only a label. Change the share, or raise "
            "train.batch_size."
        )
    return order.mixed(
        np.flatnonzero(~label_only), np.flatnonzero(label_only), count, batch_size, seed
    )


def _check_patterns(patterns: list[str], params: Tree) -> None:
    layers = {path.rpartition("/")[0] for path in variables.flatten(params)}
    for pattern in patterns:
        if not any(jax.tree.leaves(variables.mask(params, [pattern]))):
            raise UserError(
                f"train.freeze has {pattern}, which is no layer. {suggest(pattern, layers)}"
            )
