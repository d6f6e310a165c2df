"""A config's anchors: fitted to data, laid out on the input, and measured against boxes."""

import math
from typing import Any

import numpy as np

from detect import ops
from detect.assemble.config import Config
from detect.data import Samples
from detect.errors import UserError
from detect.models import build
from detect.models.spec import output_shapes
from detect.structures import as_size

MAX_BOXES_TO_FIT = 50_000
SMALLEST_SIDE = 8
"""An object with a side of fewer input pixels is seldom detected."""


def without_ignored(samples: Samples) -> Samples:
    """Drops difficult boxes and crowd regions, to which nothing is fitted."""
    return samples.keep_boxes(~samples.difficult & ~samples.crowd)


def box_sizes(samples: Samples) -> np.ndarray:
    """Returns the (width, height) of each box that is not ignored, as fractions of its image."""
    samples = without_ignored(samples)
    return (samples.boxes[:, 2:] - samples.boxes[:, :2]) / samples.sizes[samples.rows, ::-1]


def box_sizes_on_input(config: Config, samples: Samples) -> np.ndarray:
    """Returns `box_sizes` in pixels of the model's input."""
    samples = without_ignored(samples)
    scales = np.array(as_size(config["model"]["image_size"])) / samples.sizes
    if config["model"]["resize"]["mode"] == "letterbox":
        scales = scales.min(axis=1, keepdims=True)
    return (samples.boxes[:, 2:] - samples.boxes[:, :2]) * scales[samples.rows, ::-1]


def fit_anchors(sizes: np.ndarray, k: int, distance: str = "iou") -> np.ndarray:
    """Runs k-means on box sizes, or on an evenly spaced subset of very many."""
    spacing = max(math.ceil(len(sizes) / MAX_BOXES_TO_FIT), 1)
    return np.asarray(ops.kmeans_anchors(sizes[::spacing], k, distance=distance))


def anchor_levels(config: Config, *, clipped: bool = True) -> list[np.ndarray]:
    """Returns each level's anchors as (cells, shapes, 4), or no level if the family has none."""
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
    """Measures how well the boxes suit a resolved config's input size and anchor shapes."""
    sizes, size = box_sizes_on_input(config, samples), as_size(config["model"]["image_size"])
    report: dict[str, Any] = {
        "image_size": size,
        "boxes": len(sizes),
        "smallest_side": SMALLEST_SIDE,
        "too_small": int((sizes.min(axis=1) < SMALLEST_SIDE).sum()),
    }
    if (levels := anchor_levels(config, clipped=False)) and len(sizes):
        anchors = np.concatenate([level[0] for level in levels])
        shapes = (anchors[:, 2:] - anchors[:, :2]) * size[::-1]
        best_iou = np.asarray(ops.shape_iou(sizes, shapes).max(axis=1))
        report["anchor_mean_iou"] = float(best_iou.mean())
        report["anchor_recall"] = float((best_iou >= 0.5).mean())
    return report
