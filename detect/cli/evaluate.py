"""`detect eval`."""

from argparse import Namespace
from typing import Any

from detect import data, metrics
from detect.cli import Outcome, process
from detect.common.text import pluralise
from detect.data.sources import open_source
from detect.errors import UserError
from detect.metrics.summary import summarise
from detect.training.evaluation import evaluate, write_page


def run(args: Namespace) -> Outcome:
    if (args.model is None) == (args.detections is None):
        raise UserError("Give one thing to score: a MODEL, or --detections=PATH.")
    scores = _of_detections(args) if args.detections else _of_model(args)
    split = scores["split"]
    if scores.get("left_out"):
        split += f" (without {pluralise(scores['left_out'], 'image')} that it was trained on)"
    return Outcome(scores, f"On {split}, by {metrics.describe(scores)}")


def _of_detections(args: Namespace) -> dict[str, Any]:
    if args.classes is not None or args.tile:
        raise UserError("--classes and --tile change how a model is run, and need a MODEL.")
    if args.data is None:
        raise UserError("Stored detections need their ground truth. Name it: --data=DATA.")
    dataset = open_source(args.data, images=args.images, pixels=False)
    name, truth = data.evaluation_split(dataset, args.split)
    results = data.read_detections(args.detections, truth, dataset.splits)
    scores = summarise(args.metric or dataset.default_metric, truth, results) | {"split": name}
    if args.report:
        write_page(args.report, f"{args.detections} on {args.data}", scores, truth, results)
    return scores


def _of_model(args: Namespace) -> dict[str, Any]:
    options = ("images", "split", "classes", "metric", "image_size", "runtime", "tile", "report")
    given = {x: getattr(args, x) for x in (*options, "trust", "node_map", "save_detections")}
    with process.tuned_for(args.model):
        return evaluate(args.model, args.data, **given)
