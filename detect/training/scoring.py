"""Opens a model together with the data that it is to be scored on, or compared with."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from detect import assemble
from detect.assemble import Config, RunData
from detect.common import mirror
from detect.common.gcs import Location
from detect.data import Dataset, Results, Samples
from detect.data.duplicates import Fingerprints
from detect.data.names import role
from detect.data.trees import Taxonomy
from detect.engine import devices
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.evaluator import Evaluator
from detect.inference.jax_runtime import JaxRuntime
from detect.inference.onnx_runtime import engine_unless_jax
from detect.inference.pipeline import Pipeline
from detect.interop import exporting, named
from detect.models.family import family_of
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

    def metric(self, asked: str | None) -> str:
        """Returns the metric to score by: the one asked for, the run's, or the data's usual one."""
        if family_of(self.saved.spec).kind == "classifier":
            return "top1"
        return asked or (
            self.config["eval"]["metric"] if self.config else self.dataset.default_metric
        )

    def trained_on(self) -> Fingerprints | None:
        """Returns the images that the model has learnt, if that is known."""
        return history.trained_on(self.run.path, self.saved.spec) if self.run else None

    def dataset_with(self, split: str | None) -> Dataset:
        """Returns the splits that the run used, unless only its source has `split`."""
        if not self.run_data:
            return self.dataset
        splits = self.run_data.splits
        used = {"train": splits.train, "val": splits.validation, "test": splits.test}
        if split is None and not (splits.validation or splits.test):
            raise UserError("This run had no validation or test images. Name some: --data=DIR.")
        if split is None or used.get(split):
            present = {name: samples for name, samples in used.items() if samples}
            return Dataset(splits.train.classes, present, self.dataset.default_metric)
        return self.dataset

    def without_test(self) -> tuple[Samples, Samples]:
        """Returns the training and the validation images. Each stands in for the other."""
        splits = self.dataset_with("train").splits
        usable = {name: samples for name, samples in splits.items() if role(name) != "test"}
        if not usable:
            raise UserError(
                f"{self.dataset.source} has only a test split, which may choose nothing."
            )
        validation = [samples for name, samples in usable.items() if role(name) == "val"]
        training = [samples for name, samples in usable.items() if role(name) != "val"]
        training, validation = training or validation, validation or training
        return Samples.concatenate(training), Samples.concatenate(validation)


def open_model(
    model: Location, classes: Sequence[str] | None, trust: Collection[str]
) -> tuple[SavedModel, RunDirectory | None]:
    """Reads a model, and returns it with its directory, unless it is a named one."""
    run = None if named.is_name(model) else RunDirectory.for_reading(model)
    return named.open_model(run.path if run else model, classes, trust), run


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

    if named.is_open_vocabulary(model):
        dataset = read()
        return Opened(named.open_model(model, classes or _names_in_use(dataset)), dataset)
    saved, run = open_model(model, classes, trust)
    record = run.read_record() if run else None
    if data is not None or not (run and record):
        return Opened(saved, read(record.config if record else None), run, record)
    run_data, as_trained = history.data_of_run(run, saved.spec)
    return Opened(saved, run_data.first_source, run, record, run_data, as_trained)


def detect(
    opened: Opened,
    samples: Samples,
    classes: Sequence[str] | None,
    image_size: int | Sequence[int] | None,
    runtime: str | None,
    tile: bool,
    node_map: Location | None,
) -> tuple[Pipeline, Samples, Results]:
    """Returns the model's pipeline, the samples under its classes, and the detections on them."""
    spec, weights, engine = opened.saved.spec, opened.saved.weights, engine_unless_jax(runtime)
    if taxonomy := Taxonomy.from_spec(spec):
        if classes or engine or tile:
            raise UserError(
                "A model with a tree is scored on all classes and whole images, in JAX. Leave out "
                "--classes, --tile and --runtime."
            )
        if node_map:
            taxonomy = taxonomy.with_map(mirror.local(node_map), samples.classes)
        samples = taxonomy.relabel(samples)
    precision = opened.config["train"]["precision"] if opened.config else "auto"
    pipeline = Pipeline.of(spec, precision, image_size).only(classes)
    samples = samples.with_classes(pipeline.classes)
    if engine:
        detector = Detector(exporting.in_engine(pipeline, weights, engine))
        return pipeline, samples, detector.results(samples, tile=tile)
    devices.announce(pipeline.dtype)
    if tile:
        return (
            pipeline,
            samples,
            Detector(JaxRuntime(pipeline, weights)).results(samples, tile=True),
        )
    return pipeline, samples, Evaluator(pipeline).detect(samples, weights)[0]


def _names_in_use(dataset: Dataset) -> list[str]:
    if "unnamed_classes" in dataset.findings.notes:
        raise UserError(
            f"The classes of {dataset.source} are only numbers, and this model goes by their "
            "names. List those in classes.txt."
        )
    used = {label for samples in dataset.splits.values() for label in samples.used_labels}
    return [dataset.classes[label] for label in sorted(used)]
