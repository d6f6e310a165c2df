"""Config values as they are typed on the command line."""

import ast
from collections.abc import Mapping
from typing import Any

from detect import components
from detect.errors import UserError

WORDS = {"true": True, "false": False, "none": None, "null": None}
NUMBER_OR_LIST = ("model.image_size", "eval.image_size", "model.anchors")
TEXT = (
    *("init", "data.validation", "data.images", "data.train_split", "data.val_split"),
    *("data.test_split", "eval.metric", "train.platform", "data.tree", "data.map"),
)
"""Keys that are None by default and take text, even text that looks like a number or like None."""
TEXT_LISTS = ("data.classes", "train.freeze")


class Typed(str):
    """An override as it was typed on the command line, to be read by the type of its key."""


def typed(overrides: Mapping[str, str]) -> dict[str, Typed]:
    """Marks overrides as coming from the command line."""
    return {key: Typed(text) for key, text in overrides.items()}


def parse(key: str, text: str, old: Any) -> Any:
    """The value that `text` stands for, at a key whose value has been `old`."""
    if key in TEXT or isinstance(old, str):
        return str(text)
    if key in TEXT_LISTS and not text.startswith(("(", "[")):
        return [part.strip() for part in text.split(",") if part.strip()]
    value: Any
    try:
        value = WORDS[text.lower()] if text.lower() in WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        listed = isinstance(old, list)  # Such as linear,area.
        value = [part.strip() for part in text.split(",") if part.strip()] if listed else str(text)
    if key in NUMBER_OR_LIST and isinstance(value, int | list | tuple):
        return components.plain(value)
    if isinstance(old, list) and isinstance(value, int | float | str):
        value = [value]
    if is_number(old) and is_number(value) and float(value).is_integer():
        value = type(old)(value)
    expected = _kind(old) if old is not None else None
    if expected and value is not None and _kind(value) != expected:
        raise UserError(f"{key} takes {expected}, such as {old}, and not {text!r}.")
    return components.plain(value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _kind(value: Any) -> str:
    if isinstance(value, bool):
        return "true or false"
    if is_number(value):
        return "a number"
    if isinstance(value, list | tuple):
        return "a list"
    return "a group of keys" if isinstance(value, dict) else "text"
