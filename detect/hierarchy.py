"""Samples and scores for a model whose classes are the nodes of a tree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from detect import metrics
from detect.data import Samples
from detect.data.table import BOX_COLUMNS, to_offsets
from detect.data.trees import Taxonomy
from detect.models.spec import Spec
from detect.ops import WordTree
from detect.results import Results


def taxonomy_of(spec: Spec) -> Taxonomy | None:
    """A model's tree, if it has one."""
    tree = spec.get("tree")
    return Taxonomy(spec["classes"], tree["parents"], tree["aliases"]) if tree else None


def on_tree(samples: Samples, taxonomy: Taxonomy) -> Samples:
    """The samples with nodes for labels. A class that they use must be in the tree."""
    used = used_classes(samples)
    lookup = np.full(len(samples.classes) + 1, -1, np.int32)
    lookup[used] = taxonomy.nodes_of(samples.classes[label] for label in used)
    ids = {taxonomy.names[lookup[x]]: samples.category_ids.get(samples.classes[x]) for x in used}
    return dataclasses.replace(
        samples,
        classes=tuple(taxonomy.names),
        labels=lookup[samples.labels],
        image_labels=lookup[samples.image_labels],
        category_ids={name: id_ for name, id_ in ids.items() if id_ is not None},
    )


def used_classes(samples: Samples) -> list[int]:
    """The labels that some box or picture has, in order."""
    return np.union1d(samples.labels, samples.image_labels[samples.image_labels >= 0]).tolist()


def as_scored(truth: Samples, results: Results, tree: Mapping[str, Any]) -> tuple[Samples, Results]:
    """Both, with the nodes that the truth uses for classes. `results` may have no others.

    An object also counts as each of its ancestors among those nodes.
    """
    nodes, paths = np.array(used_classes(truth)), WordTree(tree["parents"]).paths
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


def score(metric: str, truth: Samples, results: Results, tree: Mapping[str, Any]) -> dict[str, Any]:
    """`metrics.score` of what `as_scored` gives.

    For a detector, `map_with_boxes` and `map_without_boxes` divide the classes by whether training
    had a box of them or below them.
    """
    scores = metrics.score(metric, *as_scored(truth, results, tree))
    if "per_class" not in scores or tree["with_boxes"] is None:
        return scores
    had_boxes = np.isin(used_classes(truth), WordTree(tree["parents"]).paths[tree["with_boxes"]])
    for name, chosen in (("map_with_boxes", had_boxes), ("map_without_boxes", ~had_boxes)):
        precisions = [
            ap
            for ap, wanted in zip(scores["per_class"].values(), chosen, strict=True)
            if wanted and ap is not None
        ]
        scores[name] = float(np.mean(precisions)) if precisions else None
    return scores
