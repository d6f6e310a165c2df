"""`detect.evaluate`. It imports JAX only for a model that is not an exported file."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from detect import metrics
from detect.common.gcs import Location
from detect.common.outputs import write_outputs
from detect.common.progress import log, logging_to_stderr
from detect.data import Dataset, Samples, evaluation_split, format_detections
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
    trust: Collection[str] = (),
    node_map: Location | None = None,
    save_detections: Location | None = None,
) -> dict[str, Any]:
    """Scores a model on a split: by default test, else validation, else the only one.

    A run directory knows its own data, metric and evaluation size, which are then the defaults.
    Images that the model was trained on are left out, unless `split` names a training split.
    `classes` scores only those. An open vocabulary takes them, or else the data's, as its own.
    `runtime` is as for `load`. For a model with a tree, `node_map` is darknet's .map file for the
    data's classes. `save_detections` names a .json file for COCO's results format, or a folder for
    VOC's.
    """
    classes, is_leader = class_list(classes), True
    if is_onnx(model):
        if data is None:
            raise UserError(
                f"{model} does not say what it was trained on. Name the data: --data=DIR."
            )
        if node_map:
            raise UserError("An export has no tree for --map. Score the model itself.")
        file = open_onnx(model, classes, image_size, runtime)
        dataset = read_source(os.fspath(data), images=images)
        seen = Fingerprints(file.trained_on) if len(file.trained_on) else None
        samples, about = _unseen_images(dataset, split, lambda: seen)
        samples = (with_only(samples, classes) if classes else samples).with_classes(file.classes)
        results = Detector(file).results(samples)
        usual = "top1" if (samples.image_labels >= 0).all() else dataset.default_metric
        scores = metrics.score(metric or usual, samples, results)
    else:
        from detect.engine import hosts
        from detect.training import scoring

        opened = scoring.open_with_data(model, data, images, classes, trust)
        dataset = opened.dataset_with(split)
        known_apart = opened.as_trained and dataset is not opened.dataset
        samples, about = _unseen_images(dataset, split, None if known_apart else opened.trained_on)
        with hosts.joined():
            options = classes, metric, image_size, runtime, node_map
            scores, samples, results = scoring.score(opened, samples, *options)
        is_leader = hosts.is_leader()
    if save_detections is not None and is_leader:
        path = Path(save_detections)
        files = format_detections(results, samples, "coco" if path.suffix == ".json" else "voc")
        write_outputs({path / name: content for name, content in files.items()}, "saved detections")
    return scores | about | {"images": len(samples)}


def _unseen_images(
    dataset: Dataset, split: str | None, trained_on: Callable[[], Fingerprints | None] | None
) -> tuple[Samples, dict[str, Any]]:
    """Returns the images to score, with their split's name and the number that were left out."""
    name, samples = evaluation_split(dataset, split)
    total, roles = len(samples), {role(part.strip()) for part in (split or "").split("+")}
    if trained_on and not roles & {"train", "trainval"} and (seen := trained_on()):
        samples = without_trained(samples, seen, name)
    log.info("Scoring %s (%d images).", name, len(samples))
    return samples, {"split": name, "left_out": total - len(samples)}
