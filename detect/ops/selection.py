"""What can take the place of NMS. Each has the arguments of `nms`, and returns what it does."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from detect.ops.boxes import paired_iou
from detect.structures import Detections


def top_detections(
    boxes: Float[Array, "boxes 4"],
    scores: Float[Array, "boxes classes"] | Float[Array, " boxes"],
    labels: Int[Array, " classes"] | Int[Array, " boxes"] | None = None,
    *,
    score_threshold: float | Float[Array, ""] = 0.0,
    max_detections: int | None = None,
    **_: object,
) -> Detections:
    """Keeps the highest scores and suppresses nothing, as DETR does. Ties are as in `nms`."""
    boxes, scores = jnp.asarray(boxes), jnp.asarray(scores)
    by_column, limit = scores.ndim == 2, max_detections or scores.size
    columns = scores.shape[1] if by_column else 1
    padded = jnp.pad(scores.ravel(), (0, max(limit - scores.size, 0)), constant_values=-jnp.inf)
    best, index = lax.top_k(padded, limit)
    box = lax.div(index, columns)  # ONNX has this division, and not Python's.
    column = index - box * columns
    label = column if labels is None else jnp.asarray(labels)[column if by_column else box]
    return _padded(boxes[box], best, label, best > score_threshold)


def soft_nms(
    boxes: Float[Array, "boxes 4"],
    scores: Float[Array, "boxes classes"] | Float[Array, " boxes"],
    labels: Int[Array, " classes"] | Int[Array, " boxes"] | None = None,
    *,
    sigma: float | None = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float | Float[Array, ""] = 0.0,
    max_detections: int | None = None,
    across_classes: bool = False,
    **_: object,
) -> Detections:
    """Lowers the scores that `nms` would drop (Bodla et al., 2017), and returns them lowered.

    Each kept box multiplies the scores of its class by exp(-IoU² / `sigma`). If `sigma` is None,
    the factor is 1 - IoU, wherever the IoU is above `iou_threshold`.
    """
    boxes, scores = jnp.asarray(boxes), jnp.asarray(scores)
    table = scores.reshape(len(scores), -1)
    classes = jnp.arange(table.shape[1]) if labels is None else jnp.asarray(labels)
    classes = jnp.broadcast_to(classes if scores.ndim == 2 else classes[:, None], table.shape)

    def keep_best(table: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
        best = jnp.unravel_index(table.argmax(), table.shape)
        overlap = paired_iou(boxes[best[0]], boxes)[:, None]
        if sigma is None:
            factor = jnp.where(overlap > iou_threshold, 1 - overlap, 1)
        else:
            factor = jnp.exp(-jnp.square(overlap) / sigma)
        is_rival = ((classes == classes[best]) | across_classes) & (table > 0)
        lowered = jnp.where(is_rival, table * factor, table).at[best].set(-jnp.inf)
        return lowered, (boxes[best[0]], table[best], classes[best])

    kept = lax.scan(keep_best, table, length=max_detections or table.size)[1]
    return _padded(*kept, kept[1] > score_threshold)


def _padded(boxes: Array, scores: Array, labels: Array, is_real: Array) -> Detections:
    return Detections(
        jnp.where(is_real[:, None], boxes, 0),
        jnp.where(is_real, scores, 0),
        jnp.where(is_real, labels, -1),
    )
