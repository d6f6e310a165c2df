"""Darknet's layers as rows of a table: plain JSON, which `detect.nets.darknet` runs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

Layer = dict[str, Any]
Table = Sequence[Layer]

WEIGHTED = ("conv", "local", "dense")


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
    """A convolution with batch norm or else a bias. By default it pads each side by size // 2."""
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
    """Like a convolution, but with its own kernel and bias at each position."""
    layer = conv(filters, size, stride, batch_norm=False, activation=activation, padding=padding)
    return layer | {"type": "local"}


def dense(filters: int, *, batch_norm: bool = False, activation: str = "leaky") -> Layer:
    """A fully connected layer. It reads a map in the order channel, row, column."""
    return {"type": "dense", "filters": filters, "batch_norm": batch_norm, "activation": activation}


def maxpool(size: int = 2, stride: int = 2, padding: int | None = None) -> Layer:
    """Max pooling. `padding` is the total, size - 1 by default, and its larger half goes after."""
    padding = size - 1 if padding is None else padding
    return {"type": "maxpool", "size": size, "stride": stride, "padding": padding}


def avgpool() -> Layer:
    """The mean over all positions."""
    return {"type": "avgpool"}


def dropout(rate: float = 0.5) -> Layer:
    """Drops this share of the values in training."""
    return {"type": "dropout", "rate": rate}


def route(*sources: int) -> Layer:
    """Joins earlier outputs along the channels.

    A negative source counts layers back. A positive one is the backbone's map at that stride.
    """
    return {"type": "route", "sources": list(sources)}


def reorg(stride: int = 2, order: str = "darknet") -> Layer:
    """Folds positions into channels, in "darknet"'s order or as "space_to_depth"."""
    return {"type": "reorg", "stride": stride, "order": order}


def upsample(stride: int = 2) -> Layer:
    """Repeats each position `stride` times along both axes."""
    return {"type": "upsample", "stride": stride}


def names(table: Table, *, head: bool) -> list[str | None]:
    """Each weighted layer's name: conv1, conv2 and so on, but output for a head's last."""
    seen: Counter[str] = Counter()
    found: list[str | None] = []
    for layer in table:
        seen[layer["type"]] += 1
        found.append(f"{layer['type']}{seen[layer['type']]}" if layer["type"] in WEIGHTED else None)
    if head:
        found[max(index for index, name in enumerate(found) if name)] = "output"
    return found


def strides(table: Table, start: int = 1) -> list[int]:
    """Input pixels for each cell of each layer's output, given those of the table's input."""
    found = [start]
    for layer in table:
        if layer["type"] == "route":
            source = layer["sources"][0]
            found.append(found[source] if source < 0 else source)
        elif layer["type"] == "upsample":
            found.append(found[-1] // layer["stride"])
        else:
            found.append(found[-1] * layer.get("stride", 1))
    return found[1:]
