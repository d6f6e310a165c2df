"""A config's name, file or object, with its overrides, as checked and complete plain JSON."""

import importlib
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detect import components
from detect.catalogue import shipped_configs
from detect.errors import UserError, suggest
from detect.models.spec import INFERENCE_KEYS
from detect.overrides import Typed, is_number, parse

Config = dict[str, Any]

AT_LEAST_ONE = (
    *("train.steps", "train.batch_size", "train.micro_batches", "train.log_every"),
    *("train.eval_every", "train.checkpoint_every", "eval.batch_size"),
    *("train.scale_to_batch", "data.canvas", "data.max_boxes"),
)


def load(source: Any, overrides: Mapping[str, Any] | None = None) -> Config:
    """The config that `source` stands for, with every default written out.

    Args:
        source: A shipped name, the path of a file with `get_config()`, or a `ConfigDict`.
        overrides: New values by dotted key. Naming another `fn` keeps those of the old function's
            arguments that the new one takes too.
    """
    config = components.plain(source if hasattr(source, "items") else _read(str(source)))
    _check_keys(config, components.plain(_read("base")))
    # Functions come first, outermost first, since they decide which other keys there are.
    ordered = sorted((overrides or {}).items(), key=lambda item: item[0].count("."))
    for key, value in ordered:
        if key.endswith(".fn"):
            _rename(_parent(config, key), components.plain(value))
    config = _complete(config)
    for key, value in ordered:
        if not key.endswith(".fn"):
            _assign(config, key, value)
    config = components.plain(_complete(config))
    _check_values(config)
    return _rescaled(config) if config["train"]["scale_to_batch"] else config


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _rescaled(config: Config) -> Config:
    """The same recipe, seeing as many pictures, at the batch size `train.scale_to_batch`."""
    train, schedule = config["train"], config["schedule"]
    if not (train["batch_size"] and train["steps"]):
        raise UserError(
            "train.scale_to_batch needs a train.batch_size and train.steps to scale from."
        )
    factor = train["scale_to_batch"] / train["batch_size"]
    train["batch_size"], train["scale_to_batch"] = train["scale_to_batch"], None
    for key in ("steps", "eval_every", "checkpoint_every", "log_every"):
        train[key] = train[key] and max(round(train[key] / factor), 1)
    train["average_decay"] **= factor
    # SGD's rate grows with the batch, and that of Adam and its kin with the square root.
    config["optimizer"]["learning_rate"] *= (
        factor if config["optimizer"]["fn"].endswith(":sgd") else factor**0.5
    )
    if "warmup" in schedule and factor > 1:
        # A higher rate needs a warm-up, and one of no fewer steps than before.
        schedule["warmup"] = max(min(schedule["warmup"] * factor, 0.25), schedule["warmup"], 0.03)
    return config


def _read(source: str) -> Any:
    if source in ("base", *shipped_configs()):
        return importlib.import_module(f"detect.configs.{source}").get_config()
    path = Path(source)
    if not path.is_file() or path.suffix != ".py":
        raise UserError(
            f"The config {source} is neither a shipped name nor a .py file. "
            + suggest(source, shipped_configs())
        )
    sys.path.append(str(path.resolve().parent))  # It can name functions that lie beside it.
    try:
        return runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        raise UserError(
            f"{path} must define get_config(), but reading it failed with "
            f"{type(error).__name__}: {error}"
        ) from error


def _complete(config: Config) -> Config:
    keep = {"model": INFERENCE_KEYS}
    supplied = {"loss": ("stride", "centres", "images_seen", "tree")}  # By the model's family.
    return {
        key: components.complete(value, key, keep=keep.get(key, ()), supplied=supplied.get(key, ()))
        for key, value in config.items()
    }


def _parent(config: Config, key: str) -> dict[str, Any]:
    node, parts = config, key.split(".")
    for depth, part in enumerate(parts[:-1]):
        if not isinstance(node.get(part), dict):
            groups = [name for name, value in node.items() if isinstance(value, dict)]
            raise UserError(
                f"There is no config key {key}: {'.'.join(parts[: depth + 1])} is not a group of "
                f"keys. {suggest(part, groups or node)}"
            )
        node = node[part]
    return node


def _rename(component: dict[str, Any], fn: str) -> None:
    component["fn"] = str(fn)
    for argument in component.keys() - {"fn", *INFERENCE_KEYS}:
        if not components.accepts(fn, argument):
            del component[argument]


def _assign(config: Config, key: str, value: Any) -> None:
    parent, name = _parent(config, key), key.rpartition(".")[2]
    if name not in parent and not ("fn" in parent and components.accepts(parent["fn"], name)):
        raise UserError(f"There is no config key {key}. {suggest(name, parent)}")
    parent[name] = (
        parse(key, value, parent.get(name)) if isinstance(value, Typed) else components.plain(value)
    )


def _check_keys(config: Config, base: Config, prefix: str = "") -> None:
    """Refuses keys that nothing reads, and fills in those that a config leaves out."""
    for key in config.keys() - base.keys():
        raise UserError(f"There is no config key {prefix}{key}. {suggest(key, base)}")
    for key, default in base.items():
        config.setdefault(key, default)
        if isinstance(default, dict) and "fn" not in default:
            _check_keys(config[key], default, f"{prefix}{key}.")


def _check_values(config: Config) -> None:
    flat = flatten(config)

    def require(key: str, holds: bool, what: str) -> None:
        if not holds:
            raise UserError(f"{key} is {flat[key]}, but must be {what}.")

    def is_count(value: Any) -> bool:
        return type(value) is int and value >= 1

    for key in AT_LEAST_ONE:
        require(key, flat[key] is None or is_count(flat[key]), "a whole number, at least 1")
    for key in ("model.image_size", "eval.image_size"):
        size = flat[key]
        sides = size if isinstance(size, list) and len(size) == 2 else [size]
        require(
            key, size is None or all(map(is_count, sides)), "a side or (height, width) in pixels"
        )
    scales = flat["train.multi_scale"]
    ordered = len(scales) == 2 and all(map(is_number, scales)) and 0 < scales[0] <= scales[1]
    require("train.multi_scale", not scales or ordered, "empty, or a low and a high factor")
    seed, decay = flat["seed"], flat["train.average_decay"]
    require("seed", type(seed) is int and 0 <= seed < 2**32, "a whole number from 0 to 2**32 - 1")
    require("train.average_decay", is_number(decay) and 0 <= decay < 1, "at least 0 and below 1")
    rate = flat["train.backbone_rate"]
    require("train.backbone_rate", rate is None or (is_number(rate) and rate > 0), "above 0")
    for key in ("optimizer.learning_rate", "train.clip_norm", "train.checkpoint_minutes"):
        require(key, is_number(flat[key]) and flat[key] >= 0, "a number, at least 0")
