"""`detect eval`."""

import contextlib
from argparse import Namespace
from typing import Any

from detect import data, metrics
from detect.cli import Outcome, process
from detect.common.text import pluralise
from detect.data.sources import open_source
from detect.errors import UserError
from detect.inference.onnx_runtime import is_onnx
from detect.training.evaluation import evaluate


def run(args: Namespace) -> Outcome:
    if (args.model is None) == (args.detections is None):
        raise UserError("Give one thing to score: a MODEL, or --detections=PATH.")
    scores = _of_detections(args) if args.detections else _of_model(args)
    split = scores["split"]
    if scores.get("left_out"):
        split += f" (without {pluralise(scores['left_out'], 'image')} that it was trained on)"
    return Outcome(scores, f"On {split}, by {metrics.describe(scores)}")


def _of_detections(args: Namespace) -> dict[str, Any]:
    if args.classes is not None:
        raise UserError("--classes chooses among a model's classes, and needs a MODEL.")
    if args.data is None:
        raise UserError("Stored detections need their ground truth. Name it: --data=DATA.")
    dataset = open_source(args.data, images=args.images, pixels=False)
    name, truth = data.evaluation_split(dataset, args.split)
    results = data.read_detections(args.detections, truth, dataset.splits)
    return metrics.score(args.metric or dataset.default_metric, truth, results) | {"split": name}


def _of_model(args: Namespace) -> dict[str, Any]:
    options = ("images", "split", "classes", "metric", "image_size", "runtime", "trust")
    given = {name: getattr(args, name) for name in (*options, "node_map", "save_detections")}
    with contextlib.nullcontext() if is_onnx(args.model) else process.tuned():
        return evaluate(args.model, args.data, **given)
