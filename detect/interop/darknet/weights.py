"""darknet's .weights: a header, then every layer's float32 arrays with no names or shapes."""

import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detect.errors import UserError
from detect.nets.tables import Layer

HEADER = struct.pack("<3iq", 0, 2, 0, 0)
"""Version 0.2.0, with no images seen."""


class Field(NamedTuple):
    """One array in the file: its variable path, and the order of our axes in the file."""

    path: str
    axes: tuple[int, ...]


class Header(NamedTuple):
    """The start of a file."""

    version: tuple[int, ...]
    length: int
    payload: int  # The bytes that follow.


def fields(layer: Layer, name: str, *, old_dense: bool = False) -> list[Field]:
    """Returns the arrays of the layer whose variables are under `name`, in the file's order."""
    bias, scaling = Field(f"params/{name}/bias", (0,)), []
    if layer["batch_norm"]:
        bias = Field(f"params/{name}_norm/bias", (0,))
        scaling = [
            Field(f"params/{name}_norm/scale", (0,)),
            Field(f"stats/{name}_norm/mean", (0,)),
            Field(f"stats/{name}_norm/variance", (0,)),
        ]
    kernel = f"params/{name}/kernel"
    if layer["type"] == "dense":
        return [bias, Field(kernel, (0, 1) if old_dense else (1, 0)), *scaling]
    if layer["type"] == "local":
        return [Field(bias.path, (2, 0, 1)), Field(kernel, (0, 1, 3, 2))]
    return [bias, *scaling, Field(kernel, (2, 0, 1, 3) if layer.get("flipped") else (3, 2, 0, 1))]


def read_header(path: Path) -> Header:
    """Reads the header. Its version decides whether the count of images has four bytes or eight."""
    with path.open("rb") as file:
        start = file.read(len(HEADER))
    version = struct.unpack("<3i", start[:12]) if len(start) == len(HEADER) else (-1, 0, 0)
    major, minor, _ = version
    if not all(0 <= number < 10_000 for number in version):
        raise UserError(
            f"{path} is not a darknet weights file: its {path.stat().st_size:,} bytes begin with "
            f"{start[:12]!r}. If that looks like a web page, download it again."
        )
    length = 20 if major * 10 + minor >= 2 and max(major, minor) < 1000 else 16
    return Header(version, length, path.stat().st_size - length)


def read_weights(
    path: Path, layers: Sequence[tuple[int, Layer, str]], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """Reads the arrays of each (darknet's index, layer, name) in turn, and returns them by path.

    The file may end between two layers, as backbones do. Any other length is refused.
    """
    header = read_header(path)
    old_dense = max(header.version[:2]) > 1000
    by_layer = [fields(layer, name, old_dense=old_dense) for _, layer, name in layers]
    ends = np.cumsum([sum(4 * math.prod(shapes[f.path]) for f in group) for group in by_layer])
    if header.payload not in ends:
        reached = int(np.searchsorted(ends, header.payload))
        where = (
            f"it ends inside layer {layers[reached][0]}"
            if reached < len(ends)
            else "it goes on past the last layer"
        )
        raise UserError(
            f"{path} does not fit the network: expected {ends[-1] + header.length:,} bytes and "
            f"found {header.payload + header.length:,}, so {where}. Check that the cfg belongs "
            "to this file, and that the download is complete."
        )
    arrays = {}
    with path.open("rb") as file:
        file.seek(header.length)
        for group in by_layer[: int(np.searchsorted(ends, header.payload)) + 1]:
            for name, axes in group:
                values = np.fromfile(file, "<f4", math.prod(shapes[name]))
                if not np.isfinite(values).all():
                    raise UserError(
                        f"{path} has values that are not finite, in {name}. Its training diverged, "
                        "or it is damaged."
                    )
                if name.endswith("variance") and values.min() < 0:
                    raise UserError(
                        f"{path} has a negative variance, in {name}. It is damaged, or the cfg "
                        "belongs to another file."
                    )
                file_shape = [shapes[name][axis] for axis in axes]
                arrays[name] = values.reshape(file_shape).transpose(np.argsort(axes).tolist())
    return arrays


def weights_bytes(layers: Sequence[tuple[Layer, str]], arrays: Mapping[str, np.ndarray]) -> bytes:
    """Serialises the arrays of each (layer, name) in turn, as a .weights file."""
    values = [
        np.asarray(arrays[path], "<f4").transpose(axes).tobytes()
        for layer, name in layers
        for path, axes in fields(layer, name)
    ]
    return b"".join([HEADER, *values])
