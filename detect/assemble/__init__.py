"""Turns a config into data, a model, a task and a plan. No config travels below this package."""

from detect.assemble.auto import resolve
from detect.assemble.config import Config, load_config
from detect.assemble.datasets import RunData, compares_images, read_data, read_options, read_source
from detect.assemble.features import tasks_by_length
from detect.assemble.length import is_timed
from detect.assemble.task import build_evaluator, build_plan, build_task
from detect.assemble.weights import Start, continues_model, load_start, pretrained_weights

__all__ = [
    "Config",
    "RunData",
    "Start",
    "build_evaluator",
    "build_plan",
    "build_task",
    "compares_images",
    "continues_model",
    "is_timed",
    "load_config",
    "load_start",
    "pretrained_weights",
    "read_data",
    "read_options",
    "read_source",
    "resolve",
    "tasks_by_length",
]
