"""Dimension clusters: anchor shapes by k-means (Redmon and Farhadi, 2017, section 2)."""

import functools

import jax
import jax.numpy as jnp
from jax import lax, random
from jaxtyping import Array, ArrayLike, Float

from detect.errors import UserError, suggest
from detect.ops.boxes import shape_iou

DISTANCES = {
    "iou": lambda a, b: 1 - shape_iou(a, b),
    "euclidean": lambda a, b: jnp.square(a[:, None] - b).sum(axis=-1),
}


@jax.jit
def mean_iou(sizes: Float[ArrayLike, "n 2"], anchors: Float[ArrayLike, "k 2"]) -> Float[Array, ""]:
    """Returns the mean IoU of each (width, height) with its best anchor."""
    return shape_iou(sizes, anchors).max(axis=1).mean()


@functools.partial(jax.jit, static_argnames=("k", "distance", "restarts", "iterations"))
def kmeans_anchors(
    sizes: Float[Array, "n 2"],
    k: int,
    *,
    distance: str = "iou",
    seed: int = 0,
    restarts: int = 8,
    iterations: int = 60,
) -> Float[Array, "k 2"]:
    """Clusters `sizes` into `k` (width, height) pairs in the same unit, smallest area first.

    Each restart is seeded by k-means++, and moves every centroid to the mean of its cluster. The
    mean does not minimise 1 - IoU, so the result is the best of all iterations, not the last.

    Args:
        sizes: The boxes' widths and heights.
        k: The number of anchors.
        distance: "iou" for 1 - IoU of boxes that share a centre, or "euclidean".
        seed: Seeds the initial centroids.
        restarts: The number of initialisations.
        iterations: The number of iterations from each.
    """
    if distance not in DISTANCES:
        raise UserError(f"There is no distance {distance!r}. {suggest(distance, DISTANCES)}")
    if k < 1 or not len(sizes):
        raise UserError(f"Cannot fit {k} anchors to {len(sizes)} boxes: both must be at least 1.")
    sizes = jnp.asarray(sizes, jnp.float32)
    distances_from = functools.partial(DISTANCES[distance], b=sizes)

    def add_centroid(nearest: Array, key: Array) -> tuple[Array, Array]:
        centroid = random.choice(key, sizes, p=jnp.maximum(nearest, 1e-12))
        return jnp.minimum(nearest, distances_from(centroid[None])[0]), centroid

    def improve(centroids: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        # A loop over the centroids vectorises on a CPU, and `argmin` does not.
        shortest, nearest = jnp.full(len(sizes), jnp.inf), jnp.zeros(len(sizes), jnp.int32)
        for index, distances in enumerate(distances_from(centroids)):
            previous, shortest = shortest, jnp.minimum(distances, shortest)
            nearest = jnp.where(distances < previous, index, nearest)
        members = nearest == jnp.arange(k)[:, None]
        sums = jnp.where(members[:, None], sizes.T, 0).sum(axis=-1)
        counts = members.sum(axis=1, keepdims=True)
        moved = jnp.where(counts > 0, sums / jnp.maximum(counts, 1), centroids)
        return moved, (centroids, shortest.mean())

    def restart(key: Array) -> tuple[Array, Array]:
        _, start = lax.scan(add_centroid, jnp.full(len(sizes), 1e12), random.split(key, k))
        return lax.scan(improve, start, length=iterations)[1]

    candidates, costs = lax.map(restart, random.split(random.key(seed), restarts))
    best = candidates.reshape(-1, k, 2)[costs.argmin()]
    return best[best.prod(axis=1).argsort()]
