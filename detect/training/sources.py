"""Finds the user's own code that a config names, so that a run can store it and notice changes."""

import ast
import hashlib
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detect.assemble import Config, objective
from detect.common import components

LIBRARIES = {"detect", "jax", "flax", "optax"}
INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def checksums(config: Config) -> dict[str, str]:
    """Returns a checksum of each of the user's definitions that the config's functions reach.

    Comments, layout and the rest of a module do not count, so its `get_config` may still change.
    A teacher has one too.
    """
    definitions, teacher = _definitions(config), objective.teacher_checksum(config)
    own = {name: hashlib.sha256(text.encode()).hexdigest()[:12] for name, text in definitions}
    return own | {"teacher": teacher} if teacher else own


def module_files(config: Config) -> dict[str, bytes]:
    """Returns the content of each module that holds such a definition, by a name for its copy."""
    modules = {name.partition(":")[0] for name, _ in _definitions(config)}
    paths = {f"{name}.py": getattr(sys.modules.get(name), "__file__", "") or "" for name in modules}
    return {name: Path(path).read_bytes() for name, path in paths.items() if Path(path).is_file()}


def _definitions(config: Config) -> Iterator[tuple[str, str]]:
    """Yields (module:name, text) for the named functions, and for the globals that they use."""
    names = components.function_names(config)
    own = [name for name in names if name.split(":")[0].split(".")[0] not in LIBRARIES]
    pending = [(name, components.lookup(name)) for name in own]
    visited = set(own)
    for name, value in pending:
        module, _, attribute = name.partition(":")
        value = inspect.unwrap(value) if callable(value) else value  # Through `jax.jit`.
        if inspect.isfunction(value) or inspect.isclass(value):
            module, tree = value.__module__, _parse(value)
        else:  # Its value may change as the program runs, so its assignments stand for it.
            statements = _parse(sys.modules[module]).body
            tree = ast.Module([x for x in statements if attribute in _assigned(x)], [])
        is_scalar = isinstance(value, int | float | str)
        yield f"{module}:{attribute}", repr(value) if is_scalar else ast.unparse(tree)
        for used, item in _globals_used(tree, module):
            if used not in visited and (not hasattr(item, "__qualname__") or _is_users(item)):
                visited.add(used)
                pending.append((used, item))


def _parse(value: Any) -> ast.Module:
    """Parses a module, function or class. One with no source, as at a prompt, gives nothing."""
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(value)))
    except OSError, TypeError, SyntaxError:
        return ast.Module([], [])


def _assigned(statement: ast.stmt) -> set[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return set()
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _globals_used(tree: ast.AST, module: str) -> Iterator[tuple[str, Any]]:
    """Yields (module:name, value) for `name` and `module.name` in a definition."""
    scope = vars(sys.modules[module]) if module in sys.modules else {}

    def resolve(node: ast.AST) -> tuple[str, Any] | None:
        if isinstance(node, ast.Name) and node.id in scope and not node.id.startswith("__"):
            return f"{module}:{node.id}", scope[node.id]
        if isinstance(node, ast.Attribute) and (outer := resolve(node.value)):
            parent = outer[1]
            if inspect.ismodule(parent) and _is_users(parent) and hasattr(parent, node.attr):
                return f"{parent.__name__}:{node.attr}", getattr(parent, node.attr)
        return None

    for name, value in filter(None, map(resolve, ast.walk(tree))):
        if not inspect.ismodule(value):
            yield name, value


def _is_users(value: Any) -> bool:
    """Whether a module, function or class is neither an installed library's nor Python's."""
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or ""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None or name.partition(".")[0] in LIBRARIES:
        return name == "__main__"
    return is_own_file(file)


def is_own_file(file: str) -> bool:
    """Whether a file is none of Python's, of an installed library's or of this package's."""
    folders = (*INSTALLED, Path(sysconfig.get_path("scripts")), Path(__file__).parents[1])
    return Path(file).exists() and not any(map(Path(file).is_relative_to, folders))
