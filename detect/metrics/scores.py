"""One entry point for every metric, and its result as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from detect.common.text import pluralise
from detect.data import Results, Samples
from detect.errors import UserError, suggest
from detect.metrics import classification, coco, voc

METRICS = {
    "voc07": "VOC2007: 11-point AP at IoU 0.5",
    "voc": "VOC2010 and later: all-point AP at IoU 0.5",
    "coco": "COCO: 101-point AP over IoU 0.5 to 0.95, up to 100 detections an image and class",
    "top1": "top-1 and top-5 accuracy",
}
HEADLINES = {
    "ap50": "AP50",
    "ap": "AP",
    "map": "mAP",
    "map_with_boxes": "mAP, trained with boxes",
    "map_without_boxes": "mAP, trained without",
    "recall": "recall at any score",
    "top1": "top-1",
    "top5": "top-5",
}


def score(metric: str, truth: Samples, results: Results) -> dict[str, Any]:
    """Scores detections from 0 to 1, as `metric`, `protocol`, `map`, `recall` and `per_class`.

    A class with no ground truth has an AP of None and is left out of the means. `recall` is the
    mean over classes, using every detection; for COCO it is AR100, and `stats` has all twelve.
    The metric "top1" is for classifiers, and gives `top1` and `top5` in place of these.
    If some of the ground truth is uncorrected drafts, `model_labelled` counts those images.
    """
    if metric not in METRICS:
        raise UserError(f"There is no metric {metric!r}. {suggest(metric, METRICS)}")
    results = validate_results(results, truth)
    labelled = truth.image_labels >= 0
    if metric != "top1" and labelled.any():
        raise UserError(f"The metric {metric} needs data with boxes, not image labels.")
    if metric == "top1":
        if not labelled.all():
            raise UserError("The metric top1 needs data with a label for each image.")
        top1, top5 = (classification.top_k(truth.image_labels, results, k) for k in (1, 5))
        return {"metric": metric, "protocol": METRICS[metric], "top1": top1, "top5": top5}
    extras: dict[str, Any] = {"model_labelled": truth.num_drafts} if truth.num_drafts else {}
    if metric == "coco":
        precisions, recalls, stats = coco.evaluate(truth, results)
        extras |= {"stats": stats, "ap50": max(stats[1], 0.0), "ap": max(stats[0], 0.0)}
    else:
        precisions, recalls = voc.evaluate(truth, results, voc.ap_function(metric))
    present = ~np.isnan(precisions)
    return {
        "metric": metric,
        "protocol": METRICS[metric],
        "map": float(precisions[present].mean()) if present.any() else 0.0,
        "recall": float(recalls[present].mean()) if present.any() else 0.0,
        "per_class": {
            name: None if np.isnan(value) else float(value)
            for name, value in zip(truth.classes, precisions, strict=True)
        },
        **extras,
    }


def headlines(scores: Mapping[str, Any]) -> dict[str, str]:
    """Returns the titles of the main scores, by their keys. COCO's mAP is there once, as AP."""
    repeated = {"map"} if "ap" in scores and scores.get("metric") == "coco" else set()
    return {key: title for key, title in HEADLINES.items() if key in scores.keys() - repeated}


def leading(scores: Mapping[str, Any]) -> dict[str, float | None]:
    """Returns what a reader should see first, by title."""
    figures = {title: scores[key] for key, title in headlines(scores).items() if key != "recall"}
    if "threshold" in scores:
        for name in ("precision", "recall"):
            figures[f"{name} at {scores['threshold']:g}"] = scores[f"{name}_at_threshold"]
    return figures


def describe(scores: dict[str, Any]) -> str:
    """Formats the result of `score` as a text table."""
    stats = zip(coco.STATS, scores.get("stats", ()), strict=False)
    sections = [
        leading(scores),
        scores.get("per_class", {}),
        {name: None if value < 0 else value for name, value in stats},
    ]
    width = max(len(name) for section in sections for name in section)

    def line(name: str, value: float | None) -> str:
        return f"  {name:<{width}}  {'absent' if value is None else f'{value:.4f}'}"

    tables = ["\n".join(map(line, section, section.values())) for section in sections if section]
    return METRICS[scores["metric"]] + "\n" + "\n\n".join(filter(None, [*tables, caveat(scores)]))


def caveat(scores: Mapping[str, Any]) -> str:
    """Returns a sentence about the model-labelled images that a score rests on, if it has any."""
    if not (count := scores.get("model_labelled")):
        return ""
    return (
        f"This rests on {pluralise(count, 'model-labelled image')} that nobody has corrected, so "
        "it measures agreement with the model that drafted them."
    )


def validate_results(results: Results, truth: Samples) -> Results:
    """Checks the results' indices against the ground truth, and returns them in float64."""
    truth.require_annotations()
    rows, labels = np.asarray(results.rows, np.int64), np.asarray(results.labels, np.int64)
    for name, values, choices in (("rows", rows, truth.ids), ("labels", labels, truth.classes)):
        if ((values < 0) | (values >= len(choices))).any():
            raise UserError(f"The detections' {name} must be from 0 to {len(choices) - 1}.")
    boxes = np.asarray(results.boxes, np.float64).reshape(-1, 4)
    return Results(rows, boxes, np.asarray(results.scores, np.float64), labels)
