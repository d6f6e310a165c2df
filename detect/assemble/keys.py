"""The one table of what is known about config keys, beyond their defaults in configs/base.py."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from detect.errors import UserError

MAX_SCALE = 8


class Rule(NamedTuple):
    """A check of a value, with the words that complete "but must be"."""

    holds: Callable[[Any], bool]
    description: str


class Key(NamedTuple):
    """The properties of one config key.

    Attributes:
        rule: What its value must satisfy.
        syntax: How the command line reads it, where its default's type does not say. "text" is
            kept as it is typed, "names" is split at commas, and "numbers" is one or a list.
        is_path: It holds paths, which are stored as absolute ones and may differ between hosts.
        may_change: A resumed run may change it, as it must when it moves to another machine.
        counts_steps: It is a number of steps. It is rescaled with the batch size, and on resuming
            None keeps the stored value.
    """

    rule: Rule | None = None
    syntax: Literal["text", "names", "numbers"] | None = None
    is_path: bool = False
    may_change: bool = False
    counts_steps: bool = False


def is_number(value: Any) -> bool:
    """Whether a value is an int or a float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 1


def _is_size(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2
    return all(map(_is_count, value)) if is_pair else _is_count(value)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2 and all(map(is_number, value))
    return is_pair and 0 < value[0] <= value[1] <= MAX_SCALE


_COUNT = Rule(lambda x: x is None or _is_count(x), "a whole number, at least 1")
_SIZE = Rule(lambda x: x is None or _is_size(x), "a side or (height, width) in pixels")
_SIZE_OR_EMPTY = Rule(lambda x: x == [] or _SIZE.holds(x), f"empty, or {_SIZE.description}")
_RANGE = Rule(
    lambda x: not x or _is_range(x), f"empty, or a low and a high factor up to {MAX_SCALE}"
)
_SCALE = Rule(lambda x: is_number(x) and 0 < x <= MAX_SCALE, f"above 0 and up to {MAX_SCALE}")
_NAMES = Rule(_is_names, "a list of names")
_SEED = Rule(lambda x: type(x) is int and 0 <= x < 2**32, "a whole number from 0 to 2**32 - 1")
_FRACTION = Rule(lambda x: is_number(x) and 0 <= x < 1, "at least 0 and below 1")
_POSITIVE = Rule(lambda x: x is None or (is_number(x) and 0 < x < math.inf), "above 0")
_NOT_NEGATIVE = Rule(lambda x: is_number(x) and x >= 0, "a number, at least 0")
_SYNTAX_RULES: dict[str | None, Rule] = {
    "text": Rule(lambda x: x is None or isinstance(x, str), "text"),
    "names": Rule(lambda x: x is None or _is_names(x), "a list of names"),
}

# Data may move, because a resumed run compares its content.
KEYS = {
    "seed": Key(_SEED),
    "pretrained": Key(Rule(lambda x: isinstance(x, str), "text")),
    "init": Key(syntax="text", is_path=True),
    "teacher": Key(syntax="text", is_path=True, may_change=True),  # Its weights are compared.
    "task": Key(Rule(lambda x: x is None, "a component, such as {'fn': 'mine:task'}")),
    "data.sources": Key(_NAMES, is_path=True, may_change=True),
    "data.label_sources": Key(_NAMES, is_path=True, may_change=True),
    "data.validation": Key(syntax="text", is_path=True, may_change=True),
    "data.images": Key(syntax="text", is_path=True, may_change=True),
    "data.tree": Key(syntax="text", is_path=True, may_change=True),
    "data.map": Key(syntax="text", is_path=True, may_change=True),
    "data.train_split": Key(syntax="text"),
    "data.val_split": Key(syntax="text"),
    "data.test_split": Key(syntax="text"),
    "data.classes": Key(syntax="names"),
    "data.check_images": Key(Rule(lambda x: x in (None, True, False), "true or false")),
    "data.holdout": Key(_FRACTION),
    "data.label_share": Key(_NOT_NEGATIVE),
    "data.resolution": Key(_SCALE),
    "data.canvas": Key(_COUNT),
    "data.max_boxes": Key(_COUNT),
    "data.keep_on_device": Key(may_change=True),
    "data.feature_megabytes": Key(Rule(_is_count, _COUNT.description)),
    "augment.num_images": Key(_COUNT),
    "model.image_size": Key(_SIZE, syntax="numbers"),
    "model.anchors": Key(syntax="numbers"),
    "optimizer.learning_rate": Key(_NOT_NEGATIVE),
    "train.steps": Key(_COUNT, may_change=True, counts_steps=True),  # Only upwards.
    "train.epochs": Key(_POSITIVE, may_change=True),
    "train.minutes": Key(_POSITIVE, may_change=True),
    "train.patience": Key(_COUNT, may_change=True),
    "train.repeats": Key(_COUNT),
    "train.crop_size": Key(_SIZE_OR_EMPTY, syntax="numbers"),
    "train.batch_size": Key(_COUNT),
    "train.scale_to_batch": Key(_COUNT),
    "train.micro_batches": Key(_COUNT, may_change=True),
    "train.multi_scale": Key(_RANGE),
    "train.clip_norm": Key(_NOT_NEGATIVE),
    "train.average_decay": Key(_FRACTION),
    "train.freeze": Key(syntax="names"),
    "train.backbone_rate": Key(_POSITIVE),
    "train.head_rate": Key(_POSITIVE),
    "train.init_rate": Key(_POSITIVE),
    "train.platform": Key(syntax="text", may_change=True),
    "train.log_every": Key(_COUNT, may_change=True, counts_steps=True),
    "train.eval_every": Key(_COUNT, may_change=True, counts_steps=True),
    "train.checkpoint_every": Key(_COUNT, may_change=True, counts_steps=True),
    "train.checkpoint_minutes": Key(_NOT_NEGATIVE, may_change=True),
    "train.writers": Key(syntax="names", may_change=True),
    "train.profile": Key(Rule(lambda x: isinstance(x, bool), "true or false"), may_change=True),
    "eval.metric": Key(syntax="text"),
    "eval.image_size": Key(_SIZE, syntax="numbers"),
    "eval.batch_size": Key(_COUNT, may_change=True),
}


def properties(key: str) -> Key:
    """Returns the properties of any dotted key."""
    return KEYS.get(key, Key())


def check_values(values: Mapping[str, Any]) -> None:
    """Refuses the first value, by dotted key, that breaks its key's rule."""
    for key, value in values.items():
        for rule in filter(None, [properties(key).rule, _SYNTAX_RULES.get(properties(key).syntax)]):
            if not rule.holds(value):
                raise UserError(f"{key} is {value!s:.200}, but must be {rule.description}.")
