"""Reads a feature map at points of a box, as RoIAlign (He et al., 2017) does."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def sample_boxes(
    features: Float[Array, "h w c"], boxes: Float[Array, "boxes 4"], grid: Sequence[float]
) -> Float[Array, "boxes rows columns c"]:
    """Interpolates bilinearly on a grid over each box. Outside the feature map, values are 0.

    `grid` has the rows' and the columns' positions, from 0 at one side of a box to 1 at the other.
    """
    height, width, channels = features.shape

    def neighbours(low: Array, high: Array, length: int) -> list[tuple[Array, Array]]:
        """Returns the index and the weight of the cell before each point, and of the one after."""
        position = (
            low[:, None] + (high - low)[:, None] * np.array(grid, np.float32)
        ) * length - 0.5
        cells = jnp.floor(position), jnp.floor(position) + 1
        weights = ((1 - jnp.abs(position - x)) * (x >= 0) * (x < length) for x in cells)
        indices = (x.clip(0, length - 1).astype(jnp.int32) for x in cells)
        return list(zip(indices, (x.astype(features.dtype) for x in weights), strict=True))

    x1, y1, x2, y2 = (boxes[:, corner] for corner in range(4))
    flat, total = features.reshape(-1, channels), jnp.zeros((), features.dtype)
    for row, row_weight in neighbours(y1, y2, height):
        for column, column_weight in neighbours(x1, x2, width):
            values = jnp.take(flat, row[:, :, None] * width + column[:, None], axis=0, mode="clip")
            total += values * (row_weight[:, :, None] * column_weight[:, None])[..., None]
    return total
