"""The Python interface. The commands are thin layers over these functions."""

import contextlib
import dataclasses
import gc
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from detect.assemble.config import importing_beside
from detect.common import components
from detect.common.gcs import Location
from detect.common.progress import log, logging_to_stderr
from detect.data.classes import class_list
from detect.engine import hosts
from detect.engine.writers import Writer
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.pipeline import Pipeline
from detect.interop import exporting
from detect.interop.loading import load
from detect.report import audit_page, page
from detect.training import audit as auditing
from detect.training import history, scoring
from detect.training import run as training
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
    callback: Writer | None = None,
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
        callback: Called on the first host with the `Entry` of each logged step.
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
            return Run(run.location, *training.train(request, run, callback))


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


@logging_to_stderr()
def export(
    model: Location,
    out: Location,
    *,
    format: str = "onnx",
    precision: str = "float32",
    nms: bool = True,
    data: Location | None = None,
    images: Location | None = None,
    classes: str | Sequence[str] | None = None,
    image_size: int | Sequence[int] | None = None,
    trust: Collection[str] = (),
) -> dict[str, Any]:
    """Writes a model for another runtime, after checking that both agree.

    Args:
        model: A run directory, a model directory or a name.
        out: A file or a folder. Only an earlier export in the same format is ever replaced.
        format: "onnx", "stablehlo" or "darknet".
        precision: For ONNX, also "float16" or "int8".
        nms: For ONNX, False gives a plain graph that ends in every box's scores.
        data: Labelled images on which a lower precision is calibrated and scored. For int8 the
            default is the run's own.
        images: The folder of the images, if they are apart from their annotations.
        classes: Those to find, as for `load`.
        image_size: The input's side or (height, width), if not the one that it was trained at.
        trust: Modules outside `detect` that the model may import.

    Returns:
        The `files` that were written and, if there was data, the `scores` of both precisions.
    """
    classes, options = class_list(classes), exporting.Options(format, precision, nms)
    options.check(has_data=data is not None)
    if data is None and precision != "int8":
        (saved, run), splits = scoring.open_model(model, classes, trust), None
    else:
        opened = scoring.open_with_data(model, data, images, classes, trust)
        saved, run, splits = opened.saved, opened.run, opened.without_test()
    seen = history.trained_on(run.path, saved.spec) if run else None
    pipeline = Pipeline.of(saved.spec, "float32", image_size).only(classes)
    return exporting.export(saved, pipeline, Path(out), options, splits, seen)


def _as_list(sources: Location | Sequence[Location] | None) -> Sequence[Location] | None:
    return [sources] if isinstance(sources, str | os.PathLike) else sources
