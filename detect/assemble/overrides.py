"""Parses config values as they are typed on the command line."""

import ast
from collections.abc import Mapping
from typing import Any

from detect.assemble.keys import is_number, properties
from detect.common import components
from detect.errors import UserError

WORDS = {"true": True, "false": False, "none": None, "null": None}


class Unparsed(str):
    """An override from the command line, still to be parsed by the type of its key."""


def from_command_line(overrides: Mapping[str, str]) -> dict[str, Unparsed]:
    """Marks overrides as text that needs parsing."""
    return {key: Unparsed(text) for key, text in overrides.items()}


def parse(key: str, text: str, old: Any) -> Any:
    """Parses `text` as the new value of a key whose value has been `old`."""
    syntax = properties(key).syntax
    if syntax == "text" or isinstance(old, str):
        return str(text)
    if syntax == "names" and not text.startswith(("(", "[")):
        return _split_names(text)
    value: Any
    try:
        value = WORDS[text.lower()] if text.lower() in WORDS else ast.literal_eval(text)
    except ValueError, SyntaxError:
        value = _split_names(text) if isinstance(old, list) else str(text)
    if syntax == "numbers" and isinstance(value, int | list | tuple):
        return components.to_json(value)
    if (syntax == "names" or isinstance(old, list)) and isinstance(value, int | float | str):
        value = [value]
    if syntax == "names" and isinstance(value, list | tuple):
        value = [str(name) for name in value]
    if is_number(old) and is_number(value) and float(value).is_integer():
        value = type(old)(value)
    if old is not None and value is not None and _describe_type(value) != _describe_type(old):
        raise UserError(f"{key} takes {_describe_type(old)}, such as {old}, and not {text!r}.")
    return components.to_json(value)


def _split_names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _describe_type(value: Any) -> str:
    if isinstance(value, bool):
        return "true or false"
    if is_number(value):
        return "a number"
    if isinstance(value, list | tuple):
        return "a list"
    return "a group of keys" if isinstance(value, dict) else "text"
