"""Opens a model together with the data that it is to be scored on, or compared with."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from detect import assemble
from detect.assemble import Config, RunData
from detect.common.gcs import Location
from detect.common.progress import log
from detect.data import Dataset, Samples
from detect.data.classes import match_classes
from detect.data.duplicates import Fingerprints
from detect.errors import UserError, suggest
from detect.interop import named
from detect.models.store import SavedModel
from detect.training import history
from detect.training.record import RunRecord
from detect.training.workdir import RunDirectory


class Opened(NamedTuple):
    """A model with data.

    Attributes:
        saved: The model.
        dataset: The data that was named, or else the run's first source.
        run: The model's directory, unless it is a named model.
        record: What that says of its training, if it is a run.
        run_data: If no data was named, the run's own.
        as_trained: Whether the splits of that are still exactly those of the run.
    """

    saved: SavedModel
    dataset: Dataset
    run: RunDirectory | None = None
    record: RunRecord | None = None
    run_data: RunData | None = None
    as_trained: bool = False

    @property
    def config(self) -> Config | None:
        """That of the run."""
        return self.record.config if self.record else None

    def trained_on(self) -> Fingerprints | None:
        """Returns the images that the model has learnt, if that is known."""
        return history.trained_on(self.run.path, self.saved.spec) if self.run else None


def open_with_data(
    model: Location,
    data: Location | None,
    images: Location | None,
    classes: Sequence[str] | None,
    trust: Collection[str],
) -> Opened:
    """Reads both. An open vocabulary takes the classes of the data, unless some are given."""

    def read(config: Config | None = None) -> Dataset:
        if data is None:
            raise UserError(
                f"{model} does not say what it was trained on. Name the data: --data=DIR."
            )
        return assemble.read_source(os.fspath(data), images=images, **assemble.read_options(config))

    if named.is_name(model):
        dataset = read()
        if named.is_open_vocabulary(model):
            classes = classes or _names_in_use(dataset)
        return Opened(named.open_model(model, classes), dataset)
    run = RunDirectory.for_reading(model)
    saved, record = named.open_model(run.path, trust=trust), run.read_record()
    if data is not None or not record:
        return Opened(saved, read(record.config if record else None), run, record)
    run_data, as_trained = history.data_of_run(run, saved.spec)
    return Opened(saved, run_data.first_source, run, record, run_data, as_trained)


def with_only(samples: Samples, classes: Sequence[str]) -> Samples:
    """Leaves out the labels of all other classes."""
    is_wanted = match_classes(samples.classes, classes) >= 0
    if others := [samples.classes[x] for x in samples.used_labels if not is_wanted[x]]:
        if len(others) == len(samples.used_labels):
            raise UserError(
                f"The data has no labels of {', '.join(classes)[:200]}. "
                + suggest(classes[0], others)
            )
        log.info("Left out: the labels of %s.", ", ".join(others))
    samples = samples.take(np.append(is_wanted, True)[samples.image_labels])
    return samples.keep_boxes(is_wanted[samples.labels])


def _names_in_use(dataset: Dataset) -> list[str]:
    if "unnamed_classes" in dataset.findings.notes:
        raise UserError(
            f"The classes of {dataset.source} are only numbers, and this model goes by their "
            "names. List those in classes.txt."
        )
    used = {label for samples in dataset.splits.values() for label in samples.used_labels}
    return [dataset.classes[label] for label in sorted(used)]
