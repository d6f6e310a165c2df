"""Cross-validation: detections on each image by a head that was trained without it.

The backbone is frozen and sees each image as it would in prediction. So it runs once for an image,
whose stored features then serve both to train the other folds' heads and to be searched.
"""

import copy
import functools
import math
import tempfile
from collections.abc import Collection
from pathlib import Path

import jax
import numpy as np

from detect import assemble, ops
from detect.assemble import Config, RunData, features, length
from detect.assemble.datasets import trainable
from detect.assemble.features import View
from detect.assemble.weights import KEYWORDS
from detect.common import components
from detect.common.progress import log, track
from detect.common.text import pluralise
from detect.data import Dataset, Results, Samples, Splits, order
from detect.data.duplicates import Fingerprints, group_copies, original_names
from detect.data.loader import padded_targets
from detect.data.resize import Placement
from detect.engine import devices
from detect.engine.loop import fit
from detect.engine.step import parallel_step
from detect.errors import UserError
from detect.inference.hoisting import hoist
from detect.inference.pipeline import Pipeline
from detect.inference.runtime import to_pixels
from detect.models.family import family_of
from detect.models.spec import Spec
from detect.models.transfer import initialiser
from detect.structures import Detections, Task, Tree, Weights
from detect.training.scoring import Opened

FOLDS = 2
EPOCHS, VISITS = (3, 20), 1000
"""By default, a head trains for as many epochs within this range as show it this many images."""
LINES_LOGGED = 5


def cross_validate(
    samples: Samples,
    rows: np.ndarray,
    opened: Opened,
    epochs: int | None,
    trust: Collection[str],
) -> Results:
    """Returns detections on `samples.take(rows)`. Each fold's head learns all the other images."""
    folds = np.full(len(samples), -1)
    folds[rows] = _folds(samples.take(rows))
    if not (count := int(np.sum(folds != 0))):
        raise UserError("There are too few different images to cross-validate.")
    epochs = epochs or int(np.clip(round(VISITS / count), *EPOCHS))
    heads, found = _Heads(_config(samples, opened, count, epochs, trust), samples), {}
    for fold in range(folds.max() + 1):
        others = np.flatnonzero(folds != fold)
        log.info("Fold %d: training a head on %s.", fold + 1, pluralise(len(others), "image"))
        weights, held_out = heads.train(others), np.flatnonzero(folds == fold).tolist()
        for row in track(held_out, "Searching", len(held_out)):
            found[row] = heads.detect(weights, row)
    return Results.of(found[row] for row in rows)


class _Heads:
    """Trains heads on some of the samples, and runs them on others."""

    def __init__(self, config: Config, samples: Samples) -> None:
        self._config, self._samples = config, trainable(config, samples)
        precision, spec = config["train"]["precision"], config["model"]
        pipeline = self._pipeline = Pipeline.of(spec, precision, None)
        init = initialiser(
            pipeline.model, spec["classes"], assemble.pretrained_weights(config, None)
        )
        self._first = jax.device_put(init(jax.random.key(config["seed"])))

        def compute(weights: Weights, images: Tree, windows: Tree, targets: Tree) -> View:
            with devices.matmul_precision(precision):
                maps = pipeline.model.network.features(*weights, images.astype(pipeline.dtype))
            return View.of(maps, jax.vmap(ops.reframe)(targets, windows))

        def detect(weights: Weights, view: View) -> Detections:
            maps = jax.tree.map(lambda x: x[None], view.restored(pipeline.dtype))
            detections = pipeline.suppress(pipeline.decode(pipeline.model.apply(*weights, maps)[0]))
            return jax.tree.map(lambda x: x[0], detections)

        self._compute, self._detect = hoist(compute, self._first), jax.jit(detect)
        self._room = features.views_in_memory(config, self._load(0)[0])
        self._stored = functools.lru_cache(self._room)(self._load)
        self._plan = assemble.build_plan(config)
        self._step = parallel_step(self._task(np.arange(len(samples))), self._plan)

    def train(self, rows: np.ndarray) -> Weights:
        """Returns the weights after training on these images."""
        published: list[Weights | None] = []
        with tempfile.TemporaryDirectory() as folder:
            fit(self._task(rows), self._plan, Path(folder), published.append, self._step)
        return jax.device_put(published[-1])

    def detect(self, weights: Weights, row: int) -> tuple[np.ndarray, ...]:
        """Returns an image's boxes in pixels, their scores and their labels."""
        view, placement = self._stored(row)
        return to_pixels(self._detect(weights, view), placement)

    def _task(self, rows: np.ndarray) -> Task:
        """Returns the task of learning these images, in rounds that fit in memory."""
        section, seed = self._config["train"], self._config["seed"]
        rows = np.random.default_rng(seed).permutation(rows)
        per_round = math.ceil(len(rows) / math.ceil(len(rows) / self._room))
        numbers = order.repeated(per_round, section["repeats"], section["batch_size"], seed)
        batch = features.view_batches(lambda n: self._stored(int(rows[n % len(rows)]))[0], numbers)
        loss = features.view_loss(self._config)
        return Task(lambda _: self._first, batch, lambda _: self._pipeline.size, loss)

    def _load(self, row: int) -> tuple[View, Placement]:
        assert self._samples.pictures
        image, placement = self._pipeline.preprocess(self._samples.pictures[row])
        targets = padded_targets(self._samples, np.array([row]), self._config["data"]["max_boxes"])
        view = self._compute(image[None], placement.window[None], targets)
        return jax.device_get(view), placement


def _folds(samples: Samples) -> np.ndarray:
    """Deals the images into folds. Copies, which would share a wrong label, stay together."""
    groups = group_copies(Fingerprints.of(samples), original_names(samples))
    return np.unique(groups, return_inverse=True)[1] % FOLDS


def _config(
    samples: Samples, opened: Opened, num_images: int, epochs: int, trust: Collection[str]
) -> Config:
    """Returns the run's own recipe if it is like `finetune`, or else that, on whole images."""
    config = assemble.load_config("finetune")
    if (record := opened.record) and _is_repeatable(record.requested, opened.saved.spec):
        components.require_trusted(record.requested, trust, "The run")
        config = copy.deepcopy(record.requested)
        config["model"]["image_size"] = record.config["model"]["image_size"]
    config["train"] |= {"repeats": 2, "freeze": ["backbone"], "crop_size": [], "multi_scale": None}
    config["train"] |= {"batch_size": None, "micro_batches": 1, "patience": None}
    config["train"] |= dict.fromkeys(length.LENGTH_KEYS, 1)  # Until the batch size is known.
    config["data"]["background"] = True
    run_data = RunData(Splits(samples, None, None), Dataset(samples.classes, {}))
    config = assemble.resolve(config, run_data)
    steps = math.ceil(epochs * num_images / config["train"]["batch_size"])
    config["train"] |= dict.fromkeys(length.LENGTH_KEYS, steps) | {"repeats": epochs}
    config["train"]["log_every"] = math.ceil(steps / LINES_LOGGED)
    return config


def _is_repeatable(config: Config, spec: Spec) -> bool:
    """Whether a recipe is quick, and starts from weights that know nothing of the labels."""
    others = config["init"] or config["teacher"] or config["task"]
    is_fresh = not others and config["pretrained"] in KEYWORDS
    return is_fresh and family_of(spec).stores_features
