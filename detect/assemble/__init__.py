"""A config as data, a model, a task and a plan. No config travels below this package."""

from detect.assemble.anchoring import anchors, box_sizes, coverage, fitted_anchors
from detect.assemble.choices import resolve
from detect.assemble.sources import (
    Data,
    choose_splits,
    own_data,
    read_data,
    read_options,
    read_source,
)
from detect.assemble.starts import donor
from detect.assemble.training import evaluator, plan, task

__all__ = [
    "Data",
    "anchors",
    "box_sizes",
    "choose_splits",
    "coverage",
    "donor",
    "evaluator",
    "fitted_anchors",
    "own_data",
    "plan",
    "read_data",
    "read_options",
    "read_source",
    "resolve",
    "task",
]
