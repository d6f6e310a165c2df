"""Boxes without anchors: as distances from a cell's centre to their sides (Tian et al., 2019)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from detect.ops.boxes import to_centres
from detect.structures import Size


def grid_cells(size: Size, strides: Sequence[int]) -> Float[np.ndarray, "cells 4"]:
    """Returns the cells of every level as boxes, level by level and row by row."""
    levels = []
    for stride in strides:
        corners = np.indices((size[0] // stride, size[1] // stride)).reshape(2, -1).T[:, ::-1]
        levels.append(stride * np.hstack([corners, corners + 1]) / np.tile(size[::-1], 2))
    return np.concatenate(levels).astype(np.float32)


def encode_distances(
    boxes: Float[Array, "... 4"], cells: Float[ArrayLike, "... 4"]
) -> Float[Array, "... 4"]:
    """Returns how many cells lie between each centre and its box's left, top, right and bottom."""
    centre, side = jnp.split(to_centres(jnp.asarray(cells)), 2, axis=-1)
    low, high = jnp.split(jnp.asarray(boxes), 2, axis=-1)
    return jnp.concatenate([(centre - low) / side, (high - centre) / side], axis=-1)


def decode_distances(
    distances: Float[Array, "... 4"], cells: Float[ArrayLike, "... 4"]
) -> Float[Array, "... 4"]:
    """Returns the boxes at these distances. It is the inverse of `encode_distances`."""
    centre, side = jnp.split(to_centres(jnp.asarray(cells)), 2, axis=-1)
    before, after = jnp.split(jnp.asarray(distances), 2, axis=-1)
    return jnp.concatenate([centre - before * side, centre + after * side], axis=-1)


def expected_distances(logits: Float[Array, "... bins"]) -> Float[Array, "..."]:
    """Returns the mean of each distribution over the distances 0, 1, 2 ... (Li et al., 2020)."""
    return (jax.nn.softmax(logits) * np.arange(logits.shape[-1], dtype=np.float32)).sum(axis=-1)


def two_hot(distances: Float[Array, "..."], bins: int) -> Float[Array, "... bins"]:
    """Returns the distribution over the two nearest bins that has each distance as its mean."""
    distances = jnp.clip(distances, 0, bins - 1)
    return jnp.maximum(1 - jnp.abs(distances[..., None] - np.arange(bins)), 0)
