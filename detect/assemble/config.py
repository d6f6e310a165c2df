"""Loads a config by name, file or object, and applies its overrides, as complete plain JSON."""

import contextlib
import functools
import importlib
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from detect.assemble.keys import check_values, properties
from detect.assemble.overrides import Unparsed, parse
from detect.common import components
from detect.configs import shipped_configs
from detect.errors import UserError, suggest
from detect.models.family import family_of
from detect.models.spec import INFERENCE_KEYS

Config = dict[str, Any]

LENGTHS = ("train.steps", "train.epochs", "train.minutes")
"""The ways to state a run's length. The first that is set counts."""


def load_config(source: Any, overrides: Mapping[str, Any] | None = None) -> Config:
    """Returns the checked config that `source` stands for, with every default written out.

    Args:
        source: A shipped name, the path of a file with `get_config()`, or a `ConfigDict`.
        overrides: New values by dotted key. Naming another `fn` keeps those of the old function's
            arguments that the new one takes too.
    """
    overrides = _with_one_length(overrides or {})
    with importing_beside(source):
        config = read_config(source)
        fill_from_base(config)
        # Functions come first, outermost first, since they decide which other keys there are.
        ordered = sorted(overrides.items(), key=lambda item: item[0].count("."))
        for key, value in ordered:
            if key.endswith(".fn"):
                _replace_function(_parent_group(config, key), components.to_json(value))
        config = complete(config)
        for key, value in ordered:
            if not key.endswith(".fn"):
                _override(config, key, value)
        config = components.to_json(complete(config))
    check_values(flatten(config))
    return _scale_to_batch(config) if config["train"]["scale_to_batch"] else config


def read_config(source: Any) -> Config:
    """Returns a config as its source states it, without defaults or overrides."""
    if hasattr(source, "items"):
        return components.to_json(source)
    if not (path := config_file(source)):
        return _read_shipped(str(source))
    try:
        with importing_beside(path):
            return components.to_json(runpy.run_path(str(path))["get_config"]())
    except Exception as error:
        raise UserError(
            f"{path} must define get_config(), but reading it failed with "
            f"{type(error).__name__}: {error}"
        ) from error


def config_file(source: Any) -> Path | None:
    """Returns the file that a config's source names, or None for a shipped name or an object."""
    if source is None or hasattr(source, "items") or str(source) in ("base", *shipped_configs()):
        return None
    path = Path(source)
    if not path.is_file() or path.suffix != ".py":
        raise UserError(
            f"The config {source} is neither a shipped name nor a .py file. "
            + suggest(str(source), shipped_configs())
        )
    return path


@contextlib.contextmanager
def importing_beside(source: Any) -> Iterator[None]:
    """Lets the block import modules from the current folder, and from beside a config file."""
    folder = path.resolve().parent if (path := config_file(source)) else Path.cwd()
    with components.importing_from(folder), components.importing_from(Path.cwd()):
        yield


def complete(config: Config) -> Config:
    """Writes out the default arguments of every component."""
    options: dict[str, Any] = {
        "model": {"keep": INFERENCE_KEYS},
        "loss": {"supplied": family_of(config["model"]).loss_arguments},
    }
    return {
        key: components.complete(value, key, **options.get(key, {}))
        for key, value in config.items()
    }


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def set_value(config: Config, key: str, value: Any) -> None:
    """Sets the value at a dotted key, whose groups must exist."""
    *groups, name = key.split(".")
    functools.reduce(dict.__getitem__, groups, config)[name] = value


def _with_one_length(overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """A length that is given replaces the config's, in whichever unit that is."""
    given = [key for key in LENGTHS if str(overrides.get(key)).lower() not in ("none", "null")]
    if len(given) > 1:
        raise UserError(f"{' and '.join(given)} each set the run's length. Give only one.")
    return {**dict.fromkeys(LENGTHS), **overrides} if given else overrides


def _read_shipped(name: str) -> Config:
    return components.to_json(importlib.import_module(f"detect.configs.{name}").get_config())


def fill_from_base(config: Config, base: Config | None = None, prefix: str = "") -> None:
    """Refuses keys that nothing reads, and fills in those that a config leaves out."""
    base = base or _read_shipped("base")
    for key in config.keys() - base.keys():
        raise UserError(f"There is no config key {prefix}{key}. {suggest(key, base)}")
    for key, default in base.items():
        config.setdefault(key, default)
        if isinstance(default, dict) and not isinstance(config[key], dict):
            raise UserError(f"{prefix}{key} is {config[key]!s:.200}, but must be a group of keys.")
        if isinstance(default, dict) and "fn" not in default:
            fill_from_base(config[key], default, f"{prefix}{key}.")


def _parent_group(config: Config, key: str) -> dict[str, Any]:
    group, names = config, key.split(".")
    for depth, name in enumerate(names[:-1], 1):
        if key == "task.fn":  # The one component that a config may lack.
            group[name] = group[name] or {}
        if name not in group and "fn" in group:
            group[name] = components.defaults(group["fn"]).get(name)
        if not isinstance(group.get(name), dict):
            subgroups = [other for other, value in group.items() if isinstance(value, dict)]
            raise UserError(
                f"There is no config key {key}: {'.'.join(names[:depth])} is not a group of "
                f"keys. {suggest(name, subgroups or group.keys() - {name})}"
            )
        group = group[name]
    return group


def _replace_function(component: dict[str, Any], fn: str) -> None:
    component["fn"] = components.to_json({"fn": fn})["fn"]
    for argument in component.keys() - {"fn", *INFERENCE_KEYS}:
        if not components.accepts(component["fn"], argument):
            del component[argument]


def _override(config: Config, key: str, value: Any) -> None:
    group, name = _parent_group(config, key), key.rpartition(".")[2]
    is_optional = key == "model.threshold"
    if (
        name not in group
        and not is_optional
        and not ("fn" in group and components.accepts(group["fn"], name))
    ):
        raise UserError(f"There is no config key {key}. {suggest(name, group)}")
    if isinstance(value, Unparsed):
        value = parse(key, value, group.get(name))
    elif isinstance(value, str) and properties(key).syntax == "names":
        value = [value]
    group[name] = components.to_json(value)


def _scale_to_batch(config: Config) -> Config:
    """Adapts a recipe to the batch size `train.scale_to_batch`, so that it sees as many images."""
    train, optimizer, schedule = config["train"], config["optimizer"], config["schedule"]
    if not (train["batch_size"] and train["steps"]):
        raise UserError(
            "train.scale_to_batch needs a train.batch_size and train.steps to scale from."
        )
    factor = train["scale_to_batch"] / train["batch_size"]
    train["batch_size"], train["scale_to_batch"] = train["scale_to_batch"], None
    for key, steps in flatten(config).items():
        if steps and properties(key).counts_steps:
            set_value(config, key, max(round(steps / factor), 1))
    train["average_decay"] **= factor
    # SGD's learning rate grows with the batch, and that of Adam and its kin with the square root.
    optimizer["learning_rate"] *= factor if optimizer["fn"].endswith(":sgd") else factor**0.5
    if "warmup" in schedule and factor > 1:
        # A higher learning rate needs a warm-up, and one of no fewer steps than before.
        schedule["warmup"] = max(min(schedule["warmup"] * factor, 0.25), schedule["warmup"], 0.03)
    return config
