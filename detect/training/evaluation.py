"""`detect.evaluate`. It imports JAX only for a model that is not an exported file."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from detect.common.gcs import Location
from detect.common.outputs import write_outputs
from detect.common.progress import log, logging_to_stderr
from detect.data import Dataset, Results, Samples, evaluation_split, format_detections
from detect.data.classes import class_list
from detect.data.duplicates import Fingerprints
from detect.data.holdout import without_trained
from detect.data.names import role
from detect.data.sources import read_source
from detect.data.splits import with_only
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.onnx_runtime import is_onnx
from detect.interop.loading import open_onnx
from detect.metrics.summary import summarise
from detect.report import evaluation_page, page
from detect.report.advice import predict_command
from detect.report.analysis import analyse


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
    runtime: str | None = None,
    tile: bool = False,
    report: Location | None = None,
    trust: Collection[str] = (),
    node_map: Location | None = None,
    save_detections: Location | None = None,
) -> dict[str, Any]:
    """Scores a model on a split: by default test, else validation, else the only one.

    A run directory knows its own data, metric and evaluation size, which are then the defaults.
    Images that the model was trained on are left out, unless `split` names a training split.
    `classes` scores only those. An open vocabulary takes them, or else the data's, as its own.
    `runtime` is as for `load`, and `tile` as for a detector. `report` names an HTML page of the
    mistakes. For a model with a tree, `node_map` is darknet's .map file for the data's classes.
    `save_detections` names a .json file for COCO's results format, or a folder for VOC's.
    """
    if report:  # It is refused now if it cannot be written later.
        page.check_free(Path(report), evaluation_page.KIND)
    classes, is_leader, tree = class_list(classes), True, None
    if is_onnx(model):
        if data is None:
            raise UserError(f"{model} does not say where its data is. Name some: --data=DIR.")
        if node_map:
            raise UserError("An export has no tree for --map. Score the model itself.")
        file = open_onnx(model, classes, image_size, runtime)
        dataset = read_source(os.fspath(data), images=images)
        seen = Fingerprints(file.trained_on) if len(file.trained_on) else None
        samples, about = _unseen_images(dataset, split, classes, lambda: seen)
        samples, threshold, nms = samples.with_classes(file.classes), file.threshold, file.nms
        results = Detector(file).results(samples, tile=tile)
        metric = metric or ("top1" if (samples.image_labels >= 0).all() else dataset.default_metric)
    else:
        from detect.engine import hosts
        from detect.interop import named
        from detect.training import scoring

        opened = scoring.open_with_data(model, data, images, classes, trust)
        dataset, spec = opened.dataset_with(split), opened.saved.spec
        known_apart = opened.as_trained and dataset is not opened.dataset
        trained_on = None if known_apart else opened.trained_on
        samples, about = _unseen_images(dataset, split, classes, trained_on)
        metric = opened.metric(metric)
        image_size = image_size or (opened.config and opened.config["eval"]["image_size"]) or None
        with hosts.joined():
            options = classes, image_size, runtime, tile, node_map
            pipeline, samples, results = scoring.detect(opened, samples, *options)
        threshold, nms = pipeline.metadata()["threshold"], pipeline.nms
        tree, is_leader = spec.get("tree"), hosts.is_leader()
        if tree or named.is_open_vocabulary(model):  # `predict` must be told which to look for.
            classes = (
                [samples.classes[x] for x in samples.used_labels] if tree else pipeline.classes
            )

    scores = summarise(metric, samples, results, threshold, floor=nms["score_threshold"], tree=tree)
    scores |= about | {"images": len(samples)}
    if save_detections is not None and is_leader:
        path = Path(save_detections)
        files = format_detections(results, samples, "coco" if path.suffix == ".json" else "voc")
        write_outputs({path / name: content for name, content in files.items()}, "saved detections")
    if report and is_leader:
        flags = {"classes": classes, "image-size": image_size, "runtime": runtime, "tile": tile}
        command = predict_command(model, scores, threshold, flags, trust)
        write_page(report, f"{model} on {dataset.source}", scores, samples, results, tree, command)
    return scores


def write_page(
    path: Location,
    title: str,
    scores: dict[str, Any],
    samples: Samples,
    results: Results,
    tree: Mapping[str, Any] | None = None,
    command: str | None = None,
) -> None:
    """Analyses the results that `scores` are of, and writes their page."""
    analysis = analyse(scores, samples, results, tree)
    page.save(Path(path), evaluation_page.render(title, scores, analysis, command))
    log.info("The page is %s.", path)


def _unseen_images(
    dataset: Dataset,
    split: str | None,
    classes: Sequence[str] | None,
    trained_on: Callable[[], Fingerprints | None] | None,
) -> tuple[Samples, dict[str, Any]]:
    """Returns the images to score, with their split's name and the number that were left out."""
    name, samples = evaluation_split(dataset, split)
    total, roles = len(samples), {role(part.strip()) for part in (split or "").split("+")}
    if trained_on and not roles & {"train", "trainval"} and (seen := trained_on()):
        samples = without_trained(samples, seen, name)
    log.info("Scoring %s (%d images).", name, len(samples))
    about = {"split": name, "left_out": total - len(samples)}
    return with_only(samples, classes) if classes else samples, about
