"""Darknet's layers as rows of a table: plain JSON, which `detect.nets.darknet` runs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

Layer = dict[str, Any]
Table = Sequence[Layer]

WEIGHTED = ("conv", "local", "dense")

MAX_LAYERS = 1000
"""In a cfg, a backbone or a head."""


def conv(
    filters: int,
    size: int,
    stride: int = 1,
    *,
    batch_norm: bool = True,
    activation: str = "leaky",
    padding: int | None = None,
    groups: int = 1,
) -> Layer:
    """Describes a convolution with batch norm or else a bias. The default padding is size // 2."""
    return {
        "type": "conv",
        "filters": filters,
        "size": size,
        "stride": stride,
        "padding": size // 2 if padding is None else padding,
        "groups": groups,
        "batch_norm": batch_norm,
        "activation": activation,
    }


def local(
    filters: int, size: int, stride: int = 1, *, padding: int = 1, activation: str = "leaky"
) -> Layer:
    """Describes a locally connected layer: a convolution with separate weights at each position."""
    layer = conv(filters, size, stride, batch_norm=False, activation=activation, padding=padding)
    return layer | {"type": "local"}


def dense(filters: int, *, batch_norm: bool = False, activation: str = "leaky") -> Layer:
    """Describes a fully connected layer. It flattens its input as channel, row, column."""
    return {"type": "dense", "filters": filters, "batch_norm": batch_norm, "activation": activation}


def maxpool(size: int = 2, stride: int = 2, padding: int | None = None) -> Layer:
    """Describes max pooling. `padding` is the total (default size - 1); its larger half is last."""
    padding = size - 1 if padding is None else padding
    return {"type": "maxpool", "size": size, "stride": stride, "padding": padding}


def avgpool() -> Layer:
    """Describes global average pooling."""
    return {"type": "avgpool"}


def dropout(rate: float = 0.5) -> Layer:
    """Describes dropout, which drops this fraction of the values in training."""
    return {"type": "dropout", "rate": rate}


def route(*sources: int) -> Layer:
    """Describes the concatenation of earlier outputs along the channels.

    A negative source counts layers back. A positive one is the stride of a backbone feature map.
    """
    return {"type": "route", "sources": list(sources)}


def shortcut(*sources: int, activation: str = "linear") -> Layer:
    """Describes adding earlier outputs to the last one. The sources are as for `route`."""
    return {"type": "shortcut", "sources": list(sources), "activation": activation}


def reorg(stride: int = 2, order: str = "darknet") -> Layer:
    """Describes folding positions into channels, in "darknet"'s order or as "space_to_depth"."""
    return {"type": "reorg", "stride": stride, "order": order}


def upsample(stride: int = 2) -> Layer:
    """Describes nearest-neighbour upsampling by `stride`."""
    return {"type": "upsample", "stride": stride}


def names(table: Table, *, head: bool) -> list[str | None]:
    """Returns each weighted layer's name: conv1, conv2 and so on, but output for a head's last."""
    seen: Counter[str] = Counter()
    result: list[str | None] = []
    for kind in (layer["type"] for layer in table):
        seen[kind] += 1
        result.append(f"{kind}{seen[kind]}" if kind in WEIGHTED else None)
    if head:
        result[max(index for index, name in enumerate(result) if name)] = "output"
    return result


def strides(table: Table, start: int = 1) -> list[int]:
    """Returns the stride of each layer's output in input pixels, given the table's input stride."""
    result = [start]
    for layer in table:
        if layer["type"] == "route":
            source = layer["sources"][0]
            result.append(result[source] if source < 0 else source)
        elif layer["type"] == "upsample":
            result.append(result[-1] // layer["stride"])
        else:
            result.append(result[-1] * layer.get("stride", 1))
    return result[1:]
