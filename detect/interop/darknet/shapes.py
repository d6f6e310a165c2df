"""Follows a feature map's shape through darknet's layers, before any of them is built."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from detect.errors import UserError
from detect.nets.tables import Layer


class Shape(NamedTuple):
    """A feature map's shape."""

    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.width} x {self.height} x {self.channels}"


def output_shape(layer: Layer, earlier: Sequence[Shape]) -> Shape:
    """Returns the shape of a layer's output, given the input's and those of the layers before it.

    The error says what does not fit, and the caller adds where.
    """
    height, width, channels = shape = earlier[-1]
    sources = [earlier[source] for source in layer.get("sources", ())]
    stride = layer.get("stride", 1)
    match layer["type"]:
        case "conv" | "local":
            if channels % layer["groups"] or layer["filters"] % layer["groups"]:
                raise UserError(f"groups must divide its filters and its {channels} channels.")
            return Shape(*_windows(shape, layer, 2 * layer["padding"]), layer["filters"])
        case "maxpool":
            return Shape(*_windows(shape, layer, layer["padding"]), channels)
        case "dense":
            return Shape(1, 1, layer["filters"])
        case "avgpool":
            return Shape(1, 1, channels)
        case "upsample":
            return Shape(height * stride, width * stride, channels)
        case "reorg":
            if channels % stride**2:
                raise UserError(f"its {channels} channels must be a multiple of {stride**2}.")
            if height % stride or width % stride:
                raise _misfit(f"a stride of {stride} does not divide its input of {shape}")
            return Shape(height // stride, width // stride, channels * stride**2)
        case "route":
            if len({source[:2] for source in sources}) > 1:
                raise _misfit(f"it cannot join {' and '.join(map(str, sources))}")
            return sources[0]._replace(channels=sum(source.channels for source in sources))
        case "shortcut":
            for source in sources:
                if not source.height // height == source.width // width > 0:
                    raise _misfit(f"it cannot add {source} to {shape}")
    return shape


def count_weights(layer: Layer, before: Shape) -> int:
    """Returns the size of a layer's kernel, or 0 if it has none."""
    if "filters" not in layer:
        return 0
    if layer["type"] == "dense":
        return math.prod(before) * layer["filters"]
    kernel = layer["size"] ** 2 * before.channels // layer["groups"] * layer["filters"]
    if layer["type"] == "local":
        return kernel * math.prod(output_shape(layer, [before])[:2])
    return kernel


def _windows(shape: Shape, layer: Layer, padding: int) -> tuple[int, int]:
    rows, columns = ((side + padding - layer["size"]) // layer["stride"] + 1 for side in shape[:2])
    if min(rows, columns) < 1:
        raise _misfit(f"size={layer['size']} is larger than its input of {shape}")
    return rows, columns


def _misfit(cause: str) -> UserError:
    return UserError(f"{cause}. Check its settings, and the width and height in [net].")
