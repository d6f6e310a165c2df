"""Which images a model has been trained on, in its own run and in those that it started from."""

import functools
from pathlib import Path

import numpy as np

from detect import assemble
from detect.assemble import Config, RunData, objective
from detect.common.progress import log
from detect.data.duplicates import Fingerprints
from detect.data.holdout import Selection, select
from detect.errors import UserError
from detect.interop import named
from detect.models import store
from detect.models.spec import Spec
from detect.training.record import fingerprint
from detect.training.workdir import RunDirectory, read_trained_on


def trained_on(model: Path, spec: Spec) -> Fingerprints | None:
    """Returns what the model in a run or a model directory was trained on, if that is known.

    A model directory holds only checksums, since it is made to be given away. Its run, if that is
    beside it, also has thumbnails.
    """
    directory = store.find(model)
    own, run = read_trained_on(directory), RunDirectory(directory.resolve().parent)
    if own is not None:
        whole = read_trained_on(run.path)
        return whole if whole and np.array_equal(whole.digests, own.digests) else own
    if not directory.resolve().name.startswith(store.FOLDER_IN_RUN) or not run.is_run:
        return None
    try:  # A run of format version 1 has only the paths of its data.
        return Fingerprints.of(data_of_run(run, spec)[0].splits.train)
    except UserError as error:
        log.warning(
            "What %s was trained on is unknown, so its scores may flatter: %s", model, error
        )
        return None


def data_of_run(run: RunDirectory, spec: Spec) -> tuple[RunData, bool]:
    """Reads a run's data, and says whether its splits are still exactly those of the run."""
    record = run.read_record()
    assert record is not None
    config = record.config | {"model": spec}  # Only the spec has been checked for trust.
    given = assemble.read_data(config)
    if selection := run.read_selection(fingerprint(given)):
        return given.apply(selection), True
    return given.apply(choose_images(config, given, None, False)[0]), False


def choose_images(
    config: Config, given: RunData, seen: Fingerprints | None, wants_validation: bool
) -> tuple[Selection, Fingerprints]:
    """Divides a new run's images. Also returns all that its model will have been trained on."""
    section, splits = config["data"], given.splits
    if assemble.compares_images(config):
        images = Fingerprints.of(splits.pooled())
        holdout = wants_validation and section["val_split"] != "none"
        selection = select(splits, images, section["holdout"], config["seed"], seen, holdout)
        training = images.take(np.array(selection.rows[0]))
    else:
        selection, training = splits.unchanged(), Fingerprints.of(splits.train, thumbnails=False)
    return selection, training if seen is None else training.join(seen)


def inherited(config: Config, start: assemble.Start | None) -> Fingerprints | None:
    """Returns what a run's starting model and its teacher were trained on, if that is known."""
    models = [(start.path, start.model.spec)] if start and start.path else []
    if not named.is_name(config["teacher"] or "") and (teacher := objective.load_teacher(config)):
        models.append((RunDirectory.for_reading(config["teacher"]).path, teacher.spec))
    known = [seen for path, spec in models if path.is_dir() and (seen := trained_on(path, spec))]
    return functools.reduce(Fingerprints.join, known) if known else None
