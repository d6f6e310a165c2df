"""A config's anchors: fitted to data, laid out on the input, and measured against boxes."""

from typing import Any

import numpy as np

from detect import ops
from detect.data import Samples
from detect.errors import UserError
from detect.models import build
from detect.models.spec import output_shapes
from detect.settings import Config
from detect.structures import as_size

MOST_BOXES_FITTED = 50_000
SMALLEST_SIDE = 8
"""An object with a side of fewer input pixels is seldom found."""


def ordinary(samples: Samples) -> Samples:
    """The samples without difficult boxes and crowds, to which nothing is fitted."""
    return samples.keep_boxes(~samples.difficult & ~samples.crowd)


def box_sizes(samples: Samples) -> np.ndarray:
    """Each `ordinary` box's (width, height), as fractions of the picture."""
    samples = ordinary(samples)
    return (samples.boxes[:, 2:] - samples.boxes[:, :2]) / samples.sizes[samples.rows, ::-1]


def fitted_anchors(sizes: np.ndarray, k: int, distance: str = "iou") -> np.ndarray:
    """k-means on the sizes, or on an even sample of very many."""
    spaced = sizes[:: max(-(-len(sizes) // MOST_BOXES_FITTED), 1)]
    return np.asarray(ops.kmeans_anchors(spaced, k, distance=distance))


def input_sizes(config: Config, samples: Samples) -> np.ndarray:
    """`box_sizes` in pixels of the model's input."""
    samples = ordinary(samples)
    scales = np.array(as_size(config["model"]["image_size"])) / samples.sizes
    if config["model"]["resize"]["mode"] == "letterbox":
        scales = scales.min(axis=1, keepdims=True)
    return (samples.boxes[:, 2:] - samples.boxes[:, :2]) * scales[samples.rows, ::-1]


def anchors(config: Config, *, clipped: bool = True) -> list[np.ndarray]:
    """Each level's anchor boxes as (cells, shapes, 4), or no level if the family has none."""
    spec = {"classes": ["object"]} | config["model"]
    if spec["image_size"] is None:
        raise UserError(
            "This config fits its input size and anchors to data. Name it: --data=DATA."
        )
    if not clipped and "clip" in spec.get("priors", {}):
        spec["priors"] = spec["priors"] | {"clip": "none"}
    model, size = build(**spec), as_size(spec["image_size"])
    model.check_size(size)
    levels = model.anchors(output_shapes(model, size), size) if model.anchors else []
    return [np.asarray(level) for level in levels]


def coverage(config: Config, samples: Samples) -> dict[str, Any]:
    """How the boxes suit a resolved config's input size and anchor shapes."""
    sizes, size = input_sizes(config, samples), as_size(config["model"]["image_size"])
    report: dict[str, Any] = {
        "image_size": size,
        "boxes": len(sizes),
        "smallest_side": SMALLEST_SIDE,
    }
    report["too_small"] = int((sizes.min(axis=1) < SMALLEST_SIDE).sum())
    if (levels := anchors(config, clipped=False)) and len(sizes):
        boxes = np.concatenate([level[0] for level in levels])
        best = np.asarray(
            ops.shape_iou(sizes, (boxes[:, 2:] - boxes[:, :2]) * size[::-1]).max(axis=1)
        )
        report |= {
            "anchor_mean_iou": float(best.mean()),
            "anchor_recall": float((best >= 0.5).mean()),
        }
    return report
