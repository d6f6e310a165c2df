"""The shipped configs. Each has `get_config()`, and states only how it differs from another."""

import ast
import importlib.resources
from typing import Any

from ml_collections import ConfigDict


def group(**values: Any) -> ConfigDict:
    """Makes a locked group of keys, so that a misspelt one fails at once. Types may change."""
    config = ConfigDict(dict.fromkeys(values), type_safe=False).lock()
    for key, value in values.items():  # After locking, which would reach into components.
        config[key] = value
    return config


def nms(**changes: Any) -> ConfigDict:
    """Makes the arguments of `detect.ops.nms`. The defaults are those of darknet's evaluation."""
    darknet = {"iou_threshold": 0.45, "score_threshold": 0.005, "max_detections": 1000}
    return group(**darknet | {"max_candidates": None, "across_classes": False} | changes)


def component(fn: Any, **arguments: Any) -> ConfigDict:
    """Names a function, as `module:function`, with arguments for it.

    More can be set later. One that the function does not take is refused when the config is used.
    """
    return ConfigDict({"fn": fn, **arguments}, type_safe=False)


def shipped_configs() -> dict[str, str]:
    """Returns each shipped config's name with the first line of its docstring, importing none."""
    summaries = {}
    for file in importlib.resources.files(__name__).iterdir():
        name, _, suffix = file.name.partition(".")
        if suffix == "py" and name not in ("__init__", "base"):
            docstring = ast.get_docstring(ast.parse(file.read_bytes())) or ""
            summaries[name] = docstring.partition("\n")[0]
    return dict(sorted(summaries.items()))
