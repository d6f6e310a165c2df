"""The neck and the head of the anchor-free family."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from detect import ops
from detect.nets.convolution import convolve
from detect.nets.layers import BatchNorm, FeatureMap, FeatureMaps, conv, scaled_normal

EDGES = 0
"""The key of the neck's thin feature map for locating edges, which is no level of the pyramid."""
BINS = 16
"""A side is up to 15 cells from a cell's centre."""
EDGE_GRID = (-0.12, 0.0, 0.12, 0.5, 0.88, 1.0, 1.12)
"""Where refining reads a box: on each side, just outside and inside it, and in the middle."""
PIXELS_FOR_EACH_REFINED = 1024
BACKGROUND_LOGIT = -4.5


class CellOutputs(NamedTuple):
    """What the head predicts for one image. The cells are those of `ops.grid_cells`."""

    logits: Float[Array, "cells classes"]
    sides: Float[Array, "cells 4 bins"]  # The logits of each side's distance, in cells.
    best_cells: Int[Array, " k"]  # Those that score highest.
    refined: Float[Array, "k 4"]  # Their boxes, after a second look.


def _conv_norm(x: FeatureMap, filters: int, size: int, name: str, stride: int = 1) -> FeatureMap:
    x = conv(x, filters, size, stride=stride, use_bias=False, name=name)
    return BatchNorm(name=f"{name}_norm")(x)(x)


def _upsample(x: FeatureMap) -> FeatureMap:
    return x.repeat(2, axis=1).repeat(2, axis=2)


class FeaturePyramid(nn.Module):
    """A feature pyramid (Lin et al., 2017) that is deepest where cells are fewest.

    The level at stride 8 feeds no other, so the same weights also run without it.

    Attributes:
        filters: The width of each level.
        edge_filters: The width of the feature map for edges, at stride 8.
        finest: The stride of the finest level, 8 or 16.
    """

    strides: ClassVar[tuple[int, ...]] = (8, 16, 32)

    filters: int = 96
    edge_filters: int = 16
    finest: int = 8

    @nn.compact
    def __call__(self, features: FeatureMaps, keys: Array | None = None) -> FeatureMaps:
        def residual(x: FeatureMap, depth: int, name: str) -> FeatureMap:
            x = nn.relu(x)
            for index in range(depth):
                x += nn.relu(_conv_norm(x, self.filters, 3, f"{name}_{index + 1}"))
            return x

        def lateral(stride: int) -> FeatureMap:
            if stride in features:
                return _conv_norm(features[stride], self.filters, 1, f"lateral{stride}")
            return _conv_norm(features[stride // 2], self.filters, 3, f"lateral{stride}", stride=2)

        coarse = residual(lateral(32), 3, "block32")
        middle = residual(lateral(16) + _upsample(coarse), 2, "block16")
        coarse += nn.relu(_conv_norm(middle, self.filters, 3, "down32", stride=2))
        levels = {16: middle, 32: coarse}
        if self.finest == 8:
            levels[8] = residual(lateral(8) + _upsample(middle), 1, "block8")

        width = 2 * self.edge_filters
        context = _upsample(_conv_norm(middle, width, 1, "edge16"))
        edges = nn.relu(_conv_norm(features[8], width, 1, "edge8") + context)
        return levels | {EDGES: nn.relu(_conv_norm(edges, self.edge_filters, 3, "edge"))}


class CellHead(nn.Module):
    """Predicts classes and a box at each cell, then looks again at the best boxes' edges.

    The levels share all weights but their batch norms. A cell in the middle of an object is far
    from its sides, so the second look, which reads features on the sides, makes boxes tighter.

    Attributes:
        num_classes: How many there are.
        refine_units: The width of the second look's hidden layer.
    """

    num_classes: int
    refine_units: int = 128

    @nn.compact
    def __call__(self, features: FeatureMaps, keys: Array | None = None) -> CellOutputs:
        levels = {stride: features[stride] for stride in sorted(features.keys() - {EDGES})}
        batch, rows, columns, width = levels[32].shape
        tower = nn.Conv(
            width,
            (3, 3),
            padding=1,
            use_bias=False,
            dtype=levels[32].dtype,
            kernel_init=scaled_normal(2.0),
            conv_general_dilated=convolve,
            name="tower",
        )
        hidden = []
        for stride, x in levels.items():
            x = tower(x)
            hidden.append(
                nn.relu(BatchNorm(name=f"tower{stride}_norm")(x)(x)).reshape(batch, -1, width)
            )
        x = jnp.concatenate(hidden, axis=1)

        # Objectness serves all classes, so a new class starts from what the old ones share.
        objectness = _output(x, 1, "objectness") + BACKGROUND_LOGIT
        logits = _output(x, self.num_classes, "classes") + objectness
        sides = _output(x, 4 * BINS, "sides").reshape(batch, -1, 4, BINS)
        sides -= 0.3 * np.arange(BINS, dtype=np.float32)  # Boxes start at about five cells wide.

        size = 32 * rows, 32 * columns
        cells = ops.grid_cells(size, tuple(levels))
        count = max(size[0] * size[1] // PIXELS_FOR_EACH_REFINED, 1)
        best = lax.top_k(lax.stop_gradient(logits).max(axis=-1), count)[1]
        best_sides = jax.vmap(lambda x, rows: jnp.take(x, rows, axis=0, mode="clip"))(sides, best)
        best_cells = jnp.take(cells, best, axis=0, mode="clip")
        boxes = lax.stop_gradient(
            ops.decode_distances(ops.expected_distances(best_sides), best_cells)
        )
        return CellOutputs(logits, sides, best, self._refine(features[EDGES], boxes))

    def _refine(self, edges: FeatureMap, boxes: Float[Array, "n k 4"]) -> Float[Array, "n k 4"]:
        samples = jax.vmap(lambda x, boxes: ops.sample_boxes(x, boxes, EDGE_GRID))(edges, boxes)
        sides = boxes[..., 2:] - boxes[..., :2]
        log_size = jnp.log(sides * np.array(edges.shape[2:0:-1], np.float32) / 8 + 0.05)
        x = jnp.dstack([samples.reshape(*boxes.shape[:2], -1), log_size.astype(edges.dtype)])
        x = nn.Dense(self.refine_units, dtype=edges.dtype, name="refine")(x)
        shifts = _output(nn.relu(x), 4, "shifts")
        return boxes + 0.1 * shifts * jnp.concatenate([sides, sides], axis=-1)


def _output(x: Array, units: int, name: str) -> Array:
    init = nn.initializers.normal(0.01)
    return nn.Dense(units, dtype=jnp.float32, kernel_init=init, name=name)(x)
