"""All that is said of a model's results: its metric, COCO's AP, and how it does at a threshold."""

from collections.abc import Mapping
from typing import Any

from detect.data import Results, Samples
from detect.metrics.diagnosis import Diagnosis
from detect.metrics.scores import score
from detect.structures import DEFAULT_THRESHOLD


def summarise(
    metric: str,
    truth: Samples,
    results: Results,
    threshold: float | None = DEFAULT_THRESHOLD,
    *,
    floor: float = 0.0,
    tree: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns `score`'s keys and, for a detector, `ap50`, `ap` and those of a threshold.

    Args:
        metric: One of `METRICS`.
        truth: The ground truth.
        results: The detections.
        threshold: None chooses the one with the best F1, which a test split may not do.
        floor: The score under which detections were left out. No threshold is lower.
        tree: That of the model's spec, if its classes are nodes.
    """
    if tree:
        from detect.metrics.tree import flatten_tree, score_on_tree  # It imports JAX.

        scores = score_on_tree(metric, truth, results, tree)
        truth, results = flatten_tree(truth, results, tree)
    else:
        scores = score(metric, truth, results)
    if metric == "top1":
        return scores
    coco = scores if metric == "coco" else score("coco", truth, results)
    diagnosis = Diagnosis.of(truth, results)
    if threshold is None:
        threshold = diagnosis.best_threshold(floor) or DEFAULT_THRESHOLD
    correct = diagnosis.above(threshold := max(threshold, floor)).true_positives
    return scores | {
        "ap50": coco["ap50"],
        "ap": coco["ap"],
        "threshold": threshold,
        "precision_at_threshold": float(correct.mean()) if len(correct) else None,
        "recall_at_threshold": float(correct.sum() / max(diagnosis.truth_counts.sum(), 1)),
    }
