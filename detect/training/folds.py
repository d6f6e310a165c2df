"""Cross-validation: detections on each image by a head that was trained without it."""

import copy
import functools
import math
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from detect import assemble
from detect.assemble import Config, RunData, length
from detect.assemble.weights import KEYWORDS
from detect.common import components
from detect.common.progress import log
from detect.common.text import pluralise
from detect.data import Dataset, Results, Samples, Splits
from detect.data.duplicates import Fingerprints, group_copies, original_names
from detect.engine.loop import fit
from detect.engine.step import new_weights, parallel_step
from detect.errors import UserError
from detect.structures import Weights
from detect.training.record import RunRecord

FOLDS = 2
LINES_LOGGED = 5
MIN_VIEWS = 600
"""By default a head trains for one epoch, or for as many as make this number of crops."""


def cross_validate(
    samples: Samples,
    rows: np.ndarray,
    record: RunRecord | None,
    epochs: float | None,
    trust: Collection[str],
) -> Results:
    """Returns detections on `samples.take(rows)`. Each fold's head learns all the other images."""
    folds = np.full(len(samples), -1)
    folds[rows] = _folds(samples.take(rows))
    config = _config(samples, int(np.sum(folds != 0)), record, epochs, trust)
    evaluator, plan = assemble.build_evaluator(config), assemble.build_plan(config)
    pretrained, compiled, parts = assemble.pretrained_weights(config, None), None, []
    for fold in range(folds.max() + 1):
        splits = Splits(samples.take(folds != fold), None, None)
        if not len(splits.train.boxes):
            raise UserError("There are too few labelled images to cross-validate.")
        count = pluralise(len(splits.train), "image")
        log.info("Fold %d of %d: training a head on %s.", fold + 1, folds.max() + 1, count)
        on_images = assemble.build_task(config, splits, pretrained, evaluator)
        first = functools.partial(new_weights, on_images, plan)
        task = assemble.tasks_by_length(config, on_images, first)(config)
        compiled = compiled or parallel_step(task, plan)
        shipped: list[Weights | None] = []
        with tempfile.TemporaryDirectory() as folder:
            fit(task, plan, Path(folder), shipped.append, compiled)
        assert shipped[-1]
        results = evaluator.score(samples.take(folds == fold), *shipped[-1])[1]
        parts.append(results._replace(rows=np.flatnonzero(folds[rows] == fold)[results.rows]))
    return Results(*map(np.concatenate, zip(*parts, strict=True)))


def _folds(samples: Samples) -> np.ndarray:
    """Deals the images into folds. Copies, which would share a wrong label, stay together."""
    groups = group_copies(Fingerprints.of(samples), original_names(samples))
    return np.unique(groups, return_inverse=True)[1] % FOLDS


def _config(
    samples: Samples,
    num_images: int,
    record: RunRecord | None,
    epochs: float | None,
    trust: Collection[str],
) -> Config:
    """Returns the run's own recipe if that is a fine-tuning one, and else `finetune`."""
    if record and _is_repeatable(record.requested):
        components.require_trusted(record.requested, trust, "The run")
        config, most_steps = copy.deepcopy(record.requested), record.config["train"]["steps"]
    else:
        config, most_steps = assemble.load_config("finetune"), np.inf
    config["train"] |= dict.fromkeys(length.LENGTH_KEYS) | {"platform": None}
    config["train"] |= {"minutes": 1, "epochs": None}  # Then the length is left open.
    config["eval"]["metric"] = "voc"
    run_data = RunData(Splits(samples, None, None), Dataset(samples.classes, {}))
    config = assemble.resolve(config, run_data)
    steps = length.steps_for_epochs(
        config, epochs or max(MIN_VIEWS / max(num_images, 1), 1), num_images
    )
    steps = max(steps if epochs else min(steps, most_steps), 1)
    config["train"] |= {"checkpoint_every": steps, "log_every": math.ceil(steps / LINES_LOGGED)}
    return length.with_steps(config, steps, evaluations=1)


def _is_repeatable(config: Config) -> bool:
    """Whether a recipe is quick, and starts from weights that know nothing of the labels."""
    if config["init"] or config["pretrained"] not in KEYWORDS:
        return False
    return config["model"]["fn"] == "detect.models:anchor_free"
