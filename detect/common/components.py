"""Functions named in plain JSON: `{"fn": "module:function", "argument": value, ...}`.

Configs and stored models choose every replaceable part this way, built-in or a user's own.
"""

import contextlib
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from detect.errors import UserError, suggest

IMPLICIT_ARGUMENTS = frozenset({"dtype", "name", "parent"})
"""Arguments that the caller of a component fills in, or that Flax adds to every module."""
BUILT_IN_PACKAGES = (
    *("detect.models", "detect.nets", "detect.ops", "detect.losses", "detect.engine"),
    "optax",
)
"""What a stored file may name without being trusted: none of their exports touches a file."""


@contextlib.contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Puts a folder at the end of `sys.path` for the length of the block."""
    if str(folder) in sys.path:
        yield
        return
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def lookup(name: str) -> Callable[..., Any]:
    """Imports `module:function`. The module may also be in the current folder."""
    module_name, _, attribute = str(name).partition(":")
    if not module_name or not attribute:
        raise UserError(f"{name!r} should have the form module:function.")
    try:
        with importing_from(Path.cwd()):
            module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"Cannot import {name}: {error}. Run from the folder that holds it, or put that on "
            "PYTHONPATH."
        ) from error
    if not callable(function := getattr(module, attribute, None)):
        public = getattr(module, "__all__", [n for n in vars(module) if not n.startswith("_")])
        raise UserError(f"{module_name} has no function {attribute}. {suggest(attribute, public)}")
    return function


def accepts(name: str, argument: str) -> bool:
    """Whether the named function takes this keyword argument."""
    parameters = inspect.signature(lookup(name)).parameters
    return argument in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def names(function: Callable[..., Any], argument: str) -> bool:
    """Whether a function has an argument of this name."""
    return argument in inspect.signature(function).parameters


def required_keywords(function: Callable[..., Any]) -> set[str]:
    """Returns the keyword-only arguments that have no value yet, which its caller must supply."""
    parameters = inspect.signature(function).parameters.values()
    return {p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty}


def supply(function: Callable[..., Any], **offered: Any) -> Callable[..., Any]:
    """Binds those of the offered arguments that are among the function's `required_keywords`."""
    wanted = offered.keys() & required_keywords(function)
    return functools.partial(function, **{name: offered[name] for name in wanted})


def defaults(name: str) -> dict[str, Any]:
    """Returns the named function's default arguments that are JSON or built-in functions."""
    values = {}
    for argument, parameter in inspect.signature(lookup(name)).parameters.items():
        if argument in IMPLICIT_ARGUMENTS:
            continue
        if _is_json(parameter.default):
            values[argument] = to_json(parameter.default)
        elif _is_built_in(function := _public_name(_qualified_name(parameter.default))):
            values[argument] = {"fn": function}
    return values


def complete(
    value: Any, where: str = "", *, keep: Sequence[str] = (), supplied: Sequence[str] = ()
) -> Any:
    """Writes out the default arguments of every component in `value`, and refuses unknown ones.

    Args:
        value: Any part of a config.
        where: Its dotted key, for messages.
        keep: Keys of the outermost component that are not arguments of its function.
        supplied: Arguments that the components' caller passes, which are not written out.
    """
    if not isinstance(value, Mapping):
        return value
    if "fn" in value:
        function = value["fn"]
        parameters = inspect.signature(lookup(function)).parameters
        for argument in value.keys() - {"fn", *keep}:
            if not accepts(function, argument):
                raise UserError(
                    f"There is no config key {where}.{argument}: {function} takes no such "
                    f"argument. {suggest(argument, parameters.keys() - IMPLICIT_ARGUMENTS)}"
                )
        given = (*value, *supplied)
        value = {**value, **{k: v for k, v in defaults(function).items() if k not in given}}
    return {key: complete(item, f"{where}.{key}", supplied=supplied) for key, item in value.items()}


def bind(value: Any) -> Any:
    """Replaces each component in `value` by its function, with its arguments filled in."""
    if isinstance(value, list | tuple):
        return tuple(bind(item) for item in value)
    if not isinstance(value, Mapping):
        return value
    arguments = {key: bind(item) for key, item in value.items() if key != "fn"}
    return functools.partial(lookup(value["fn"]), **arguments) if "fn" in value else arguments


def function_names(value: Any) -> Iterator[str]:
    """Yields every `module:function` that `bind` would import."""
    if isinstance(value, Mapping):
        if "fn" in value:
            yield str(value["fn"])
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from function_names(item)


def untrusted_modules(value: Any) -> list[str]:
    """Lists the modules that a stored copy of `value` would need trust for."""
    return sorted({x.partition(":")[0] for x in function_names(value) if not _is_built_in(x)})


def require_trusted(value: Any, trust: Collection[str], owner: str) -> None:
    """Refuses stored JSON that names code which is neither built in nor trusted by the caller.

    `trust` holds modules, or names of the form `module:function`.
    """
    trust = [trust] if isinstance(trust, str) else trust
    for name in function_names(value):
        module = name.partition(":")[0]
        if not _is_built_in(name) and name not in trust and module not in trust:
            raise UserError(
                f"{owner} needs {name}, which is not part of detect and would be imported and "
                f"run. If you trust that code, pass --trust={module}, or trust=[{module!r}] in "
                "Python."
            )


def to_json(value: Any) -> Any:
    """Converts `value` to dictionaries, lists and scalars. Functions become their public names."""
    if hasattr(value, "items"):
        converted = {key: to_json(item) for key, item in value.items()}
        if "fn" in converted:
            converted["fn"] = _public_name(str(converted["fn"]))
        return converted
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        if "<" in (name := _qualified_name(value)):
            raise UserError(f"A config cannot name {value}. Define it at the top of a module.")
        return name
    return value.tolist() if hasattr(value, "tolist") else value


def _qualified_name(function: Any) -> str:
    return f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '<unnamed>')}"


def _public_name(name: str) -> str:
    """Shortens `detect.nets.resnet:ResNet18` to `detect.nets:ResNet18`, which never moves."""
    module, _, function = name.partition(":")
    for package in BUILT_IN_PACKAGES:
        if module.startswith(f"{package}.") and _is_built_in(f"{package}:{function}"):
            return f"{package}:{function}"
    return name


def _is_built_in(name: str) -> bool:
    module, _, function = name.partition(":")
    return module in BUILT_IN_PACKAGES and function in importlib.import_module(module).__all__


def _is_json(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, bool | int | float | str)
