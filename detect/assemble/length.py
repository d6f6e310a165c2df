"""A run's length: from epochs or minutes to steps, and the intervals that follow from those."""

import copy
import math

from detect.assemble.config import Config

LENGTH_KEYS = ("steps", "eval_every", "checkpoint_every", "log_every")
EVALUATIONS, EVALUATIONS_WITH_PATIENCE = 6, 20
EVALUATION_SHARE = 0.1
"""In a run of so many minutes, evaluations before the last take at most this share of them."""
MIN_TRAINING_SHARE = 0.5
"""Training gets this share of the minutes, however long starting and scoring take."""


def is_timed(requested: Config) -> bool:
    """Whether a new run's length comes from its minutes."""
    train = requested["train"]
    return bool(train["minutes"]) and not (train["steps"] or train["epochs"])


def steps_for_epochs(config: Config, epochs: float, num_images: int) -> int:
    """Returns the steps in which every image goes through the backbone `epochs` times."""
    train = config["train"]
    return math.ceil(epochs * num_images * train["repeats"] / train["batch_size"])


def with_steps(config: Config, steps: int, evaluations: int = EVALUATIONS) -> Config:
    """Returns the config with this length, and with its open intervals chosen to suit it."""
    config = copy.deepcopy(config)
    train = config["train"]
    evaluations = EVALUATIONS_WITH_PATIENCE if train["patience"] else evaluations
    train["steps"] = steps
    train["eval_every"] = train["eval_every"] or math.ceil(steps / evaluations)
    usual = min(train["eval_every"], math.ceil(steps / EVALUATIONS))
    train["checkpoint_every"] = train["checkpoint_every"] or usual
    train["log_every"] = train["log_every"] or min(math.ceil(steps / 24), 100)
    return config


def with_minutes(
    config: Config, requested: Config, *, overhead: float, step: float, validation: float
) -> Config:
    """Returns a resolved config with the length that ends the run in `train.minutes`.

    Args:
        config: It has a provisional length.
        requested: The config before any choice was made.
        overhead: The seconds that the run spends on all but steps and validation.
        step: The seconds for one step.
        validation: The seconds for scoring the validation split once.
    """
    train = config["train"] | {key: requested["train"][key] for key in LENGTH_KEYS}
    seconds = 60 * train["minutes"]
    if train["eval_every"]:
        evaluations, step = 1, step + validation / train["eval_every"]
    elif train["patience"]:
        evaluations = EVALUATIONS_WITH_PATIENCE
    else:
        affordable = 1 + int(EVALUATION_SHARE * seconds / validation) if validation else math.inf
        evaluations = int(min(affordable, EVALUATIONS))
    left = max(seconds - overhead - evaluations * validation, MIN_TRAINING_SHARE * seconds)
    return with_steps(config | {"train": train}, math.ceil(left / step), evaluations)
