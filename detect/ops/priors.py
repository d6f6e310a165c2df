"""SSD's prior boxes (Liu et al., 2016, section 2.2), with the variants of the well-known ports.

Priors depend only on static sizes, so they are computed in float64 and rounded once.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from detect.errors import UserError, suggest
from detect.structures import as_size

CLIPPINGS = ("corners", "centres", "sizes", "none")


def prior_box(
    image_size: int | Sequence[int],
    map_size: int | Sequence[int],
    min_size: float,
    max_size: float | None = None,
    aspect_ratios: Sequence[float] = (),
    *,
    flip: bool = True,
    variances: float | Sequence[float] = (0.1,),
    step: float | None = None,
    clip: str = "corners",
) -> Float[Array, "priors 8"]:
    """Returns the priors of one feature map: normalised corners, then four variances.

    The order is row, column, shape. A cell's shapes are the square of side `min_size`, the square
    of side sqrt(min_size * max_size), and a box of the first square's area for each aspect ratio.
    The defaults are those of ssd-tf2.

    Args:
        image_size: The input's side, or its (height, width), in pixels.
        map_size: The feature map's side, or its (height, width), in cells.
        min_size: The side of the first square, in pixels.
        max_size: None leaves the second square out.
        aspect_ratios: Width over height. A ratio that the cell already has is not repeated.
        flip: Whether each ratio is followed by its reciprocal.
        variances: One value for all four coordinates, or four values.
        step: Pixels between cell centres. None means `image_size / map_size`.
        clip: What is clipped to [0, 1]: the "corners" (ssd-tf2), "centres" and sizes
            (ssd.pytorch), only the "sizes" (torchvision), or "none" (Caffe).
    """
    if min_size <= 0:
        raise UserError(f"min_size must be positive, but is {min_size}.")
    if max_size is not None and max_size < min_size:
        raise UserError(f"max_size must be at least min_size, but {max_size} < {min_size}.")
    if any(ratio <= 0 for ratio in aspect_ratios):
        raise UserError(f"Aspect ratios must be positive, but are {list(aspect_ratios)}.")
    if np.size(variances) not in (1, 4):
        raise UserError(f"Give one or four variances, not {np.size(variances)}.")
    if clip not in CLIPPINGS:
        raise UserError(f"Priors have no clipping called {clip!r}. {suggest(clip, CLIPPINGS)}")

    image_xy, (rows, columns) = np.array(as_size(image_size)[::-1]), as_size(map_size)
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1).reshape(-1, 1, 2)
    centres = (cells + 0.5) * (step or image_xy / (columns, rows)) / image_xy
    sizes = _cell_shapes(min_size, max_size, aspect_ratios, flip) / image_xy
    if clip == "centres":
        centres = centres.clip(0, 1)
    if clip in ("centres", "sizes"):
        sizes = sizes.clip(0, 1)
    corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1).reshape(-1, 4)
    if clip == "corners":
        corners = corners.clip(0, 1)
    priors = np.hstack([corners, np.broadcast_to(variances, corners.shape)])
    return jax.device_put(priors.astype(np.float32))


def _cell_shapes(
    min_size: float, max_size: float | None, aspect_ratios: Sequence[float], flip: bool
) -> Float[np.ndarray, "shapes 2"]:
    ratios = [1.0]
    for listed in aspect_ratios:
        if not any(math.isclose(listed, ratio, rel_tol=1e-6) for ratio in ratios):
            ratios += [listed, 1 / listed] if flip else [listed]
    shapes = [(min_size * math.sqrt(ratio), min_size / math.sqrt(ratio)) for ratio in ratios]
    if max_size is not None:
        side = math.sqrt(min_size * max_size)
        shapes.insert(1, (side, side))
    return np.array(shapes)


def ssd_priors(
    image_size: int | Sequence[int],
    map_sizes: Sequence[int | Sequence[int]],
    *,
    sizes: Sequence[float] = (30.0, 60.0, 111.0, 162.0, 213.0, 264.0, 315.0),
    aspect_ratios: Sequence[Sequence[float]] = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,)),
    variances: float | Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    steps: Sequence[float] = (),
    steps_at: int = 300,
    clip: str = "corners",
) -> list[Float[Array, "cells shapes 8"]]:
    """Returns the result of `prior_box` for every level of an SSD, finest first.

    Args:
        image_size: The input's side, or its (height, width), in pixels.
        map_sizes: The size of each level's feature map, in cells.
        sizes: Level k has `sizes[k]` as its `min_size` and `sizes[k + 1]` as its `max_size`.
        aspect_ratios: Each level's ratios.
        variances: As for `prior_box`.
        steps: Each level's step, if they are fixed.
        steps_at: The input side that fixed steps were chosen for. They would not cover an input of
            another size, so its steps are the image's size over the feature map's.
        clip: As for `prior_box`.
    """
    levels = len(map_sizes)
    if len(sizes) != levels + 1 or len(aspect_ratios) != levels or len(steps) not in (0, levels):
        raise UserError(
            f"The network has {levels} levels, so its priors need {levels + 1} sizes, {levels} "
            f"lists of aspect ratios and {levels} steps or none, but have {len(sizes)}, "
            f"{len(aspect_ratios)} and {len(steps)}."
        )
    fixed = bool(steps) and as_size(image_size) == as_size(steps_at)
    return [
        prior_box(
            image_size,
            map_size,
            sizes[level],
            sizes[level + 1],
            aspect_ratios[level],
            variances=variances,
            step=steps[level] if fixed else None,
            clip=clip,
        ).reshape(math.prod(as_size(map_size)), -1, 8)
        for level, map_size in enumerate(map_sizes)
    ]


def join_levels(levels: Sequence[Float[Array, "cells shapes 8"]]) -> Float[Array, "priors 8"]:
    """Concatenates all levels' priors, in the order of an SSD's outputs."""
    return jnp.concatenate([level.reshape(-1, 8) for level in levels])
