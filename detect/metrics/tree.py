"""Scores for a model whose classes are the nodes of a tree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from detect.data import Results, Samples
from detect.data.samples import BOX_COLUMNS, to_offsets
from detect.metrics.scores import score
from detect.ops import WordTree


def flatten_tree(
    truth: Samples, results: Results, tree: Mapping[str, Any]
) -> tuple[Samples, Results]:
    """Relabels both with the ground truth's nodes as classes. `results` may use no other node.

    An object also counts as each of its ancestors among those nodes.
    """
    nodes, paths = np.array(truth.used_labels), WordTree(tree["parents"]).paths
    lookup = np.full(len(truth.classes) + 1, -1, np.int32)
    lookup[nodes] = np.arange(len(nodes))
    counts_as = lookup[paths[truth.labels]]
    box, level = np.nonzero(counts_as >= 0)
    columns = {column: getattr(truth, column)[box] for column in BOX_COLUMNS}
    truth = dataclasses.replace(
        truth,
        classes=tuple(truth.classes[node] for node in nodes),
        offsets=to_offsets(np.bincount(truth.rows[box], minlength=len(truth))),
        image_labels=lookup[truth.image_labels],
        **columns | {"labels": counts_as[box, level]},
    )
    return truth, results._replace(labels=lookup[results.labels])


def score_on_tree(
    metric: str, truth: Samples, results: Results, tree: Mapping[str, Any]
) -> dict[str, Any]:
    """Applies `score` to the result of `flatten_tree`.

    For a detector, `map_with_boxes` and `map_without_boxes` split the classes by whether training
    had a box of them or of a descendant.
    """
    scores = score(metric, *flatten_tree(truth, results, tree))
    if "per_class" not in scores or tree["with_boxes"] is None:
        return scores
    had_boxes = np.isin(truth.used_labels, WordTree(tree["parents"]).paths[tree["with_boxes"]])
    for name, in_group in (("map_with_boxes", had_boxes), ("map_without_boxes", ~had_boxes)):
        pairs = zip(scores["per_class"].values(), in_group, strict=True)
        group = [ap for ap, is_member in pairs if is_member and ap is not None]
        scores[name] = float(np.mean(group)) if group else None
    return scores
