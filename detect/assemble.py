"""A config as data, a model, a task and a plan. No config travels below this file."""

import copy
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from detect import components, data, metrics, variables
from detect.data import Dataset, Samples, Splits, drawn, order
from detect.data.loader import Loader, box_capacity
from detect.engine import devices
from detect.engine.plan import Plan
from detect.errors import UserError, suggest
from detect.evaluation import Evaluator
from detect.inference import Pipeline
from detect.interop import timm
from detect.models import build, store
from detect.models.spec import Spec, output_shapes, variable_shapes
from detect.models.transfer import Donor, initialiser
from detect.progress import log
from detect.settings import Config
from detect.structures import Example, Loss, Size, Task, Tree, as_size

CANVAS_OVER_INPUT = 5 / 3
"""Crops zoom in, so training keeps pictures this much larger than the input, if they are."""


class Data(NamedTuple):
    """The pictures of a run."""

    splits: Splits
    first_source: Dataset


def read_source(source: str | Path, **options: Any) -> Dataset:
    """`data.read`, which also knows the drawn data sets."""
    if str(source).startswith(drawn.SCHEME):
        return drawn.dataset(str(source))
    return data.read(source, **options)


def read_options(config: Config | None) -> dict[str, Any]:
    """How the config wants any source read."""
    keys = ("classes", "size_mismatch", "skip_unreadable")
    return {key: config["data"][key] for key in keys} if config else {}


def read_data(config: Config) -> Data:
    """Reads and checks the config's sources, and chooses their splits."""
    section = config["data"]
    if not section["sources"]:
        raise UserError(
            "There is nothing to train on. Give a folder of labelled pictures: --data=DIR."
        )
    options = read_options(config) | {"images": section["images"]}
    datasets = [read_source(source, **options) for source in section["sources"]]
    splits = data.choose_splits(
        datasets,
        validation=section["validation"] and read_source(section["validation"], **options),
        seed=config["seed"],
        **{key: section[key] for key in ("train_split", "val_split", "test_split", "holdout")},
    )
    return Data(splits, datasets[0])


def own_data(config: Config, split: str | None) -> Dataset:
    """The data of a run, with the splits that it used, or with its source's if `split` is one."""
    found = read_data(config)
    splits = found.splits
    used = {"train": splits.train, "val": splits.validation, "test": splits.test}
    if split is None and not (splits.validation or splits.test):
        raise UserError("This run had no validation or test pictures. Name some: --data=DIR.")
    if split is None or used.get(split):
        named = {name: samples for name, samples in used.items() if samples}
        return Dataset(splits.train.classes, named, found.first_source.default_metric)
    return found.first_source


def resolve(config: Config, found: Data) -> Config:
    """The config with every choice that it leaves to the data or the machine made."""
    config, samples = copy.deepcopy(config), _learnable(config, found.splits.train)
    config["model"]["classes"] = list(samples.classes)
    largest_input = max(max(size) for size in _input_sizes(config))
    choices = {
        ("data", "canvas"): round(CANVAS_OVER_INPUT * largest_input),
        ("data", "max_boxes"): box_capacity(samples),
        ("eval", "metric"): found.first_source.default_metric,
    }
    for (section, key), choice in choices.items():
        if config[section][key] is None:
            config[section][key] = choice
    return config


def donor(config: Config) -> Donor | None:
    """The weights that a new run starts from: those of `init`, or else a pretrained backbone."""
    if config["init"]:
        return _stored_donor(Path(config["init"]), config)
    source, backbone = config["pretrained"], config["model"].get("backbone", {}).get("fn")
    if source == "none":
        return None
    if source == "auto":
        if backbone not in timm.HUB_MODELS:
            raise UserError(
                f"This config starts from a pretrained backbone, and detect cannot fetch one for "
                f"{backbone}. Pass a trained model with --init, or train from nothing with "
                "--config.pretrained=none."
            )
        source = timm.HUB_MODELS[backbone]
    if source.startswith("timm/") and not Path(source).exists():
        return Donor(source, timm.read_backbone(timm.download(source)))
    if not Path(source).is_file():
        raise UserError(
            f"pretrained is {source}, which is no file. It takes auto, none, a safetensors file or "
            "a hub name such as timm/vgg16.tv_in1k; a trained model goes in --init."
        )
    return Donor(source, timm.read_backbone(Path(source)))


def _stored_donor(path: Path, config: Config) -> Donor:
    stored = store.load(path, trust=set(components.named_in(config)))
    arrays = variables.flatten({"params": stored.params, "stats": stored.stats})
    if stored.spec["fn"] != config["model"]["fn"]:  # Another family's head is of no use.
        return Donor(str(path), {k: v for k, v in arrays.items() if "/backbone/" in k})
    return Donor(str(path), arrays, stored.spec["classes"], build(**stored.spec).class_outputs)


def anchors(config: Config, *, clipped: bool = True) -> list[np.ndarray]:
    """Each level's anchor boxes as (cells, shapes, 4), which do not depend on the classes."""
    spec = config["model"] | {"classes": ["object"]}
    if not clipped and "clip" in spec.get("priors", {}):
        spec["priors"] = spec["priors"] | {"clip": "none"}
    model, size = build(**spec), as_size(spec["image_size"])
    if model.anchors is None:
        raise UserError(f"{spec['fn']} has no anchors.")
    return [np.asarray(level) for level in model.anchors(output_shapes(model, size), size)]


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
    frozen = config["train"]["freeze"]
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

    loader = _loader(config, _learnable(config, splits.train))
    return Task(
        init=initialiser(model, spec["classes"], start),
        batch=loader,
        size=_size_schedule(config),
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
        seed=config["seed"],
        select_by="map",
        **shared,
    )


def _learnable(config: Config, samples: Samples) -> Samples:
    """The pictures and boxes that the loss sees."""
    section = config["data"]
    samples = samples.keep_boxes(~samples.crowd & (section["difficult"] | ~samples.difficult))
    if section["background"]:
        return samples
    return samples.take((np.diff(samples.offsets) > 0) | (samples.image_labels >= 0))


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
        order.shuffled(len(samples), batch_size, config["seed"]),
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


def _input_sizes(config: Config) -> list[Size]:
    return [as_size(config["model"]["image_size"])]


def _size_schedule(config: Config) -> Callable[[int], Size]:
    return lambda _: _input_sizes(config)[0]


def _check_patterns(patterns: list[str], params: Tree) -> None:
    layers = {path.rpartition("/")[0] for path in variables.flatten(params)}
    for pattern in patterns:
        if not any(jax.tree.leaves(variables.mask(params, [pattern]))):
            raise UserError(
                f"train.freeze has {pattern}, which is no layer. {suggest(pattern, layers)}"
            )
