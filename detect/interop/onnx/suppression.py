"""`ops.nms` built on ONNX's NonMaxSuppression, which takes only a score for each class and box."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jaxtyping import Array, Float, Int

from detect.interop.onnx.graph import Graph, Tensor, Value, ints
from detect.ops import top_detections
from detect.structures import Detections

_suppress = Primitive("non_max_suppression")
"""(boxes, scores by group and box) -> the scores that survive in their group, else -inf.

It can be traced and translated, but not run.
"""
_suppress.def_abstract_eval(lambda boxes, scores, **_: scores)


def _suppress_rule(
    graph: Graph, boxes: Value, scores: Value, *, limit: int, iou: float, score: float
) -> Tensor:
    thresholds = np.array([iou], np.float32), np.array([score], np.float32)
    kept = graph.add("NonMaxSuppression", boxes, scores, ints([limit]), *thresholds)
    dropped = graph.add("Expand", np.array(-np.inf, np.float32), graph.add("Shape", scores))
    return graph.add("ScatterND", dropped, kept, graph.add("GatherND", scores, kept))


RULES: dict[str, Callable] = {_suppress.name: _suppress_rule}


def batched_nms(
    boxes: Float[Array, "n boxes 4"],
    scores: Float[Array, "n boxes classes"] | Float[Array, "n boxes"],
    labels: Int[Array, "n classes"] | Int[Array, "n boxes"] | None,
    *,
    classes: int,
    iou_threshold: float,
    score_threshold: float,
    max_detections: int | None,
    max_candidates: int | None,
    across_classes: bool,
) -> Detections:
    """Computes `jax.vmap(ops.nms)`, for translation only. Labels must be below `classes`."""
    by_column = scores.ndim == 3
    scores = scores if by_column else scores[..., None]
    batch, count, columns = scores.shape
    limit = max_detections or count * columns
    if max_candidates is not None and max_candidates < count:
        scores = _best_of_each_column(scores, max_candidates)

    suppress = functools.partial(
        _suppress.bind, limit=limit, iou=iou_threshold, score=score_threshold
    )
    if across_classes:
        kept = suppress(boxes.repeat(columns, axis=1), scores.reshape(batch, 1, -1))
    elif by_column or labels is None:
        kept = suppress(boxes, scores.mT).mT
    else:
        has_class = labels[:, None] == jnp.arange(classes)[:, None]
        kept = suppress(boxes, jnp.where(has_class, scores.mT, -jnp.inf)).max(axis=1)

    def best_first(boxes: Array, kept: Array, labels: Array | None) -> Detections:
        kept = kept.reshape((count, columns) if by_column else count)
        return top_detections(boxes, kept, labels, score_threshold=-jnp.inf, max_detections=limit)

    return jax.vmap(best_first)(boxes, kept, labels)


def _best_of_each_column(scores: Float[Array, "n boxes columns"], count: int) -> Array:
    """Sets all but the `count` best scores of each column to -inf. Ties go to the lower box."""
    last, last_box = (x[:, None, :, -1] for x in lax.top_k(scores.mT, count))
    wins_tie = jnp.arange(scores.shape[1])[:, None] <= last_box
    return jnp.where((scores > last) | ((scores == last) & wins_tie), scores, -jnp.inf)
