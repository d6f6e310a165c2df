"""The Python interface. The commands are thin layers over these functions."""

import contextlib
import dataclasses
import gc
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from detect import assemble
from detect import data as datasets
from detect.assemble.config import importing_beside
from detect.common import components, gcs
from detect.common.gcs import Location
from detect.common.outputs import write_outputs
from detect.common.progress import log, logging_to_stderr
from detect.data.classes import class_list
from detect.data.holdout import without_trained
from detect.data.names import role
from detect.data.trees import Taxonomy
from detect.engine import devices, hosts
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.evaluator import Evaluator
from detect.inference.pipeline import Pipeline
from detect.interop.loading import load
from detect.models.family import family_of
from detect.report import audit_page, page
from detect.training import audit as auditing
from detect.training import run as training
from detect.training import scoring
from detect.training.resume import make_request
from detect.training.workdir import RunDirectory


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished training run.

    Attributes:
        workdir: Its directory.
        config: Its config, with every automatic choice resolved.
        scores: Those of its model on the test split or, without one, on validation. The key
            `split` says which.
    """

    workdir: Path
    config: dict[str, Any] = dataclasses.field(repr=False)
    scores: dict[str, Any]

    def load(self) -> Detector:
        """Opens the run's model."""
        return load(self.workdir, trust=set(components.function_names(self.config)))


@logging_to_stderr()
def train(
    config: Any = None,
    *,
    workdir: Location,
    data: Location | Sequence[Location] | None = None,
    val_data: Location | None = None,
    images: Location | None = None,
    init: Location | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    label_data: Location | Sequence[Location] | None = None,
    tree: Location | None = None,
    overrides: Mapping[str, Any] | None = None,
    distributed: bool = False,
    trust: Collection[str] = (),
) -> Run:
    """Trains a model, or resumes the run in `workdir`.

    Args:
        config: A shipped name, the path of a config file, or a `ConfigDict`. Without one, the
            run in `workdir` resumes from its stored config, and a new run is `finetune`.
        workdir: Where logs, checkpoints and the model go.
        data: One source of labelled images, or several.
        val_data: A source to validate on, in place of a split of `data`.
        images: The folder of the images, if they are apart from their annotations.
        init: A model to start from.
        minutes: How long the whole call should take, in place of the config's length.
        epochs: Or how many times to go through the training images.
        label_data: For YOLO9000, sources of images that have a label and no boxes.
        tree: For YOLO9000, the file of the classes' hierarchy.
        overrides: Config values by dotted key, such as `{"train.steps": 500}`.
        distributed: Whether to look for the other hosts of a TPU pod or a Slurm job.
        trust: Modules outside `detect` that the stored config may import.
    """
    given: dict[str, Any] = {
        "data.sources": _as_list(data),
        "data.label_sources": _as_list(label_data),
        "data.tree": tree,
        "data.validation": val_data,
        "data.images": images,
        "init": init,
    }
    given = {key: value for key, value in given.items() if value}
    lengths = {"train.minutes": minutes, "train.epochs": epochs}
    given |= {key: value for key, value in lengths.items() if value is not None}
    run = RunDirectory(workdir)
    with importing_beside(config), contextlib.ExitStack() as stack:
        stack.callback(gc.collect)  # Cycles would keep the run's images and programs on the device.
        request = make_request(config, given | dict(overrides or {}), run, trust)
        with hosts.joined(distributed, deterministic=request.config["train"]["deterministic"]):
            return Run(run.location, *training.train(request, run))


@logging_to_stderr()
def evaluate(
    model: Location,
    data: Location | None = None,
    *,
    images: Location | None = None,
    split: str | None = None,
    classes: str | Sequence[str] | None = None,
    metric: str | None = None,
    image_size: int | Sequence[int] | None = None,
    trust: Collection[str] = (),
    node_map: Location | None = None,
    save_detections: Location | None = None,
) -> dict[str, Any]:
    """Scores a model on a split: by default test, else validation, else the only one.

    A run directory knows its own data, metric and evaluation size, which are then the defaults.
    Images that the model was trained on are left out, unless `split` names a training split.
    `classes` scores only those. An open vocabulary takes them, or else the data's, as its own.
    For a model with a tree, `node_map` is darknet's .map file for the data's classes.
    `save_detections` names a .json file for COCO's results format, or a folder for VOC's.
    """
    classes = class_list(classes)
    opened = scoring.open_with_data(model, data, images, classes, trust)
    saved, config, dataset = opened.saved, opened.config, opened.dataset
    if config:
        metric = metric or config["eval"]["metric"]
        image_size = image_size or config["eval"]["image_size"]
    if opened.run_data:
        dataset = _dataset_to_score(opened.run_data, split)
    known_apart = opened.as_trained and dataset is not opened.dataset
    name, samples = datasets.evaluation_split(dataset, split)
    total, names_training = len(samples), any(map(_is_training, (split or "").split("+")))
    if not known_apart and not names_training and (seen := opened.trained_on()):
        samples = without_trained(samples, seen, name)
    left_out = total - len(samples)
    if taxonomy := Taxonomy.from_spec(saved.spec):
        if classes:
            raise UserError("A model with a tree is scored on all classes. Leave out --classes.")
        if node_map:
            taxonomy = taxonomy.with_map(gcs.local(node_map), samples.classes)
        samples = taxonomy.relabel(samples)
    if classes:
        samples = scoring.with_only(samples, classes)
    if family_of(saved.spec).kind == "classifier":
        metric = "top1"

    with hosts.joined():
        dtype = devices.compute_dtype(config["train"]["precision"] if config else "auto")
        devices.announce(dtype)
        log.info("Scoring %s (%d images).", name, len(samples))
        pipeline = Pipeline.of(saved.spec, dtype, image_size).only(classes)
        samples = samples.with_classes(pipeline.classes)
        evaluator = Evaluator(pipeline, metric or dataset.default_metric)
        scores, results = evaluator.score(samples, *saved.weights)
    if save_detections is not None and hosts.is_leader():
        path = Path(save_detections)
        format = "coco" if path.suffix == ".json" else "voc"
        files = datasets.format_detections(results, samples, format)
        write_outputs({path / name: content for name, content in files.items()}, "saved detections")
    return scores | {"split": name, "images": len(samples), "left_out": left_out}


@logging_to_stderr()
def audit(
    model: Location,
    data: Location | None = None,
    *,
    images: Location | None = None,
    split: str | None = None,
    classes: str | Sequence[str] | None = None,
    epochs: int | None = None,
    report: Location | None = None,
    trust: Collection[str] = (),
) -> list[dict[str, Any]]:
    """Ranks the labels of a split, or of all, by how likely they are to be wrong or missing.

    Each record has the keys image, kind, label, box and score. Images that the model was trained
    on are judged by cross-validation, whose heads train for `epochs`. `report` names an HTML page.
    """
    if epochs is not None and epochs < 1:
        raise UserError(f"The epochs are {epochs}, but must be at least 1.")
    if report:  # It is refused now if it cannot be written later.
        page.check_free(Path(report), audit_page.KIND)
    classes = class_list(classes)
    opened = scoring.open_with_data(model, data, images, classes, trust)
    samples, ranked = auditing.audit(opened, split, classes, epochs, trust)
    if report:
        page.save(Path(report), audit_page.render(opened.dataset.source, samples, ranked))
        log.info("The page is %s.", report)
    return [auditing.as_record(samples, suspect) for suspect in ranked]


def _dataset_to_score(run_data: assemble.RunData, split: str | None) -> datasets.Dataset:
    """Returns a run's data with the splits that it used, or its source if only that has `split`."""
    splits = run_data.splits
    used = {"train": splits.train, "val": splits.validation, "test": splits.test}
    if split is None and not (splits.validation or splits.test):
        raise UserError("This run had no validation or test images. Name some: --data=DIR.")
    if split is None or used.get(split):
        present = {name: samples for name, samples in used.items() if samples}
        return datasets.Dataset(splits.train.classes, present, run_data.first_source.default_metric)
    return run_data.first_source


def _is_training(split: str) -> bool:
    return role(split.strip()) in ("train", "trainval")


def _as_list(sources: Location | Sequence[Location] | None) -> Sequence[Location] | None:
    return [sources] if isinstance(sources, str | os.PathLike) else sources
