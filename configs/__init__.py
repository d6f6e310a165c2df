"""The shipped configs. Each has `get_config()`, and states only how it differs from another."""

from typing import Any

from ml_collections import ConfigDict


def group(**values: Any) -> ConfigDict:
    """Keys that are locked, so that a misspelt one fails at once. A value may change its type."""
    config = ConfigDict(dict.fromkeys(values), type_safe=False).lock()
    for key, value in values.items():  # After locking, which would reach into components.
        config[key] = value
    return config


def nms(**changes: Any) -> ConfigDict:
    """The arguments of `detect.ops.nms`, as darknet evaluates unless changed."""
    darknet = {"iou_threshold": 0.45, "score_threshold": 0.005, "max_detections": 1000}
    return group(**darknet | {"max_candidates": None, "across_classes": False} | changes)


def component(fn: Any, **arguments: Any) -> ConfigDict:
    """A function, as `module:function`, with arguments for it.

    More can be set later. One that the function does not take is refused when the config is used.
    """
    return ConfigDict({"fn": fn, **arguments}, type_safe=False)
