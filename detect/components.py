"""Functions named in plain JSON: `{"fn": "module:function", "argument": value, ...}`.

Configs and stored models choose every replaceable part this way, built-in or a user's own.
"""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from detect.errors import UserError, suggest

SUPPLIED = frozenset({"dtype", "name", "parent"})
"""Arguments that the caller of a component fills in, or that Flax adds to every module."""


def lookup(name: str) -> Callable[..., Any]:
    """Imports `module:function`. A module may also lie in the current folder."""
    module_name, _, attribute = str(name).partition(":")
    if not module_name or not attribute:
        raise UserError(f"{name!r} should have the form module:function.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"Cannot import {name}: {error}. Install it, or run from the folder that holds it."
        ) from error
    if not callable(function := getattr(module, attribute, None)):
        public = getattr(module, "__all__", [n for n in vars(module) if not n.startswith("_")])
        raise UserError(f"{module_name} has no function {attribute}. {suggest(attribute, public)}")
    return function


def accepts(name: str, argument: str) -> bool:
    """Whether the named function takes this keyword argument."""
    parameters = inspect.signature(lookup(name)).parameters
    return argument in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def complete(
    value: Any, where: str = "", *, keep: Sequence[str] = (), supplied: Sequence[str] = ()
) -> Any:
    """`value` with the default arguments of every component in it written out.

    Arguments that a function does not take are refused, apart from the outermost's in `keep`.
    Those in `supplied` come from the caller, and are not written.
    """
    if not isinstance(value, Mapping):
        return value
    value = {
        key: complete(item, f"{where}.{key}", supplied=supplied) for key, item in value.items()
    }
    if "fn" not in value:
        return value
    parameters = inspect.signature(lookup(value["fn"])).parameters
    for argument in value.keys() - {"fn", *keep}:
        if not accepts(value["fn"], argument):
            raise UserError(
                f"There is no config key {where}.{argument}: {value['fn']} takes no such argument. "
                f"{suggest(argument, parameters.keys() - SUPPLIED)}"
            )
    defaults = {
        name: plain(parameter.default)
        for name, parameter in parameters.items()
        if name not in (*SUPPLIED, *supplied, *value) and _is_json(parameter.default)
    }
    return value | defaults


def bind(value: Any) -> Any:
    """`value` with each component as its function, with its arguments filled in."""
    if isinstance(value, list | tuple):
        return tuple(bind(item) for item in value)
    if not isinstance(value, Mapping):
        return value
    arguments = {key: bind(item) for key, item in value.items() if key != "fn"}
    return functools.partial(lookup(value["fn"]), **arguments) if "fn" in value else arguments


def named_in(value: Any) -> Iterator[str]:
    """Every `module:function` that `bind` would import."""
    if isinstance(value, Mapping):
        if "fn" in value:
            yield str(value["fn"])
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from named_in(item)


def plain(value: Any) -> Any:
    """`value` as JSON would give it back, with functions as their names."""
    if hasattr(value, "items"):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        if "<" in getattr(value, "__qualname__", "<"):
            raise UserError(f"A config cannot name {value}. Define it at the top of a module.")
        return f"{value.__module__}:{value.__qualname__}"
    return value.tolist() if hasattr(value, "tolist") else value


def _is_json(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, bool | int | float | str)
