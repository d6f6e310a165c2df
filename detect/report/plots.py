"""Plots of anchors."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from detect.errors import UserError, suggest


def save(figure: Figure, path: Path) -> None:
    """Writes a figure in the format that the path's suffix names."""
    suffixes = [f".{name}" for name in figure.canvas.get_supported_filetypes()]
    if path.suffix.lower() not in suffixes:
        raise UserError(f"A plot cannot be saved as {path.name}. {suggest(path.suffix, suffixes)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def anchor_levels(
    levels: Sequence[np.ndarray], unclipped: Sequence[np.ndarray], size: tuple[int, int]
) -> Figure:
    """A panel for each level of (cells, shapes, 4): all its centres, and a middle cell's shapes.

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
