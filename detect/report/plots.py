"""Plots of anchors."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from detect.common.outputs import write_outputs
from detect.errors import UserError, suggest


def save(figure: Figure, path: Path) -> None:
    """Writes a figure in the format that the path's suffix names."""
    suffixes = [f".{name}" for name in figure.canvas.get_supported_filetypes()]
    if path.suffix.lower() not in suffixes:
        raise UserError(f"A plot cannot be saved as {path.name}. {suggest(path.suffix, suffixes)}")
    figure.savefig(content := io.BytesIO(), dpi=110, format=path.suffix[1:].lower())
    write_outputs({path: content.getvalue()}, "a plot")


def anchor_levels(
    levels: Sequence[np.ndarray], unclipped: Sequence[np.ndarray], size: tuple[int, int]
) -> Figure:
    """Plots each level of (cells, shapes, 4): all its centres, and the middle cell's shapes.

    Clipping moves the centre of a box, so the cells' centres come from `unclipped`.
    """
    height, width = size
    columns = len(levels) if len(levels) <= 3 else math.ceil(len(levels) / 2)
    rows = math.ceil(len(levels) / columns)
    figure = Figure(figsize=(4 * columns, 4 * rows), layout="constrained")
    for index, level in enumerate(levels):
        boxes = level * np.array([width, height, width, height])
        centres = unclipped[index][:, 0].reshape(-1, 2, 2).mean(axis=1) * (width, height)
        middle = boxes[np.abs(centres - (width / 2, height / 2)).sum(axis=1).argmin()]

        axes = figure.add_subplot(rows, columns, index + 1, aspect="equal")
        axes.add_patch(Rectangle((0, 0), width, height, color="0.94", zorder=0))
        axes.scatter(
            centres[:, 0], centres[:, 1], s=min(16, 2000 / len(centres)), color="0.35", linewidths=0
        )
        for shape, (x1, y1, x2, y2) in enumerate(middle):
            outline = Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=f"C{shape}", lw=1.5)
            axes.add_patch(outline)
        axes.set(xlim=(-0.15 * width, 1.15 * width), ylim=(1.15 * height, -0.15 * height))
        axes.set_title(f"Level {index}: {len(level):,} x {level.shape[1]} shapes")
    total = sum(level.shape[0] * level.shape[1] for level in levels)
    figure.suptitle(f"{total:,} anchors on an input {width} wide and {height} high")
    return figure


def clusters(
    sizes: np.ndarray, anchors: np.ndarray, nearest: np.ndarray, quality: dict[int, float]
) -> Figure:
    """Plots box sizes coloured by their `nearest` anchor, the anchors, and mean IoU against k."""
    figure = Figure(figsize=(13, 4.4), layout="constrained")
    points, shapes, curve = figure.subplots(1, 3)
    shown = slice(None, None, math.ceil(len(sizes) / 8000))
    colours = [f"C{index}" for index in nearest[shown]]
    points.scatter(sizes[shown, 0], sizes[shown, 1], s=5, c=colours, alpha=0.5, linewidths=0)
    points.scatter(anchors[:, 0], anchors[:, 1], s=70, c="black", marker="x")
    points.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", title=f"{len(sizes):,} boxes")
    points.set(xlabel="Width, as a fraction of the image", ylabel="Height")

    for index, (width, height) in enumerate(anchors):
        corner = (0.5 - width / 2, 0.5 - height / 2)
        shapes.add_patch(Rectangle(corner, width, height, fill=False, color=f"C{index}", lw=2))
    shapes.set(aspect="equal", xticks=[], yticks=[], title=f"{len(anchors)} anchors in an image")

    curve.plot(list(quality), list(quality.values()), "o-", color="0.35")
    curve.plot(len(anchors), quality[len(anchors)], "o", color="C3", markersize=10)
    curve.set(xlabel="k", ylabel="Mean IoU", xticks=list(quality), title="Mean IoU against k")
    curve.grid(alpha=0.3)
    return figure
