"""Converts between darknet's .cfg text and a table of layers."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detect.data.parsing import read_text
from detect.errors import UserError
from detect.interop.darknet.shapes import Shape, count_weights, output_shape
from detect.models.spec import MAX_SIDE
from detect.nets import tables
from detect.nets.darknet import ACTIVATIONS
from detect.nets.tables import Layer

ALIASES = {"network": "net", "conv": "convolutional", "conn": "connected", "max": "maxpool"}
ALIASES |= {"avg": "avgpool", "soft": "softmax"}
OUTPUT_SECTIONS = ("region", "detection", "softmax")
# Keys that change what a section computes, with the only values that detect implements.
REQUIRED = {
    "convolutional": {"binary": 0, "xnor": 0, "dilation": 1, "antialiasing": 0},
    "maxpool": {"maxpool_depth": 0, "antialiasing": 0},
    "route": {"groups": 1},
    "shortcut": {"alpha": 1, "beta": 1},
    "reorg": {"reverse": 0, "flatten": 0, "extra": 0},
    "upsample": {"scale": 1},
    "region": {"coords": 4, "background": 0},
    "detection": {"coords": 4, "softmax": 0},
    "softmax": {"groups": 1, "temperature": 1},
}

# Each limit is several times what darknet's largest published network needs.
MAX_BYTES = 2**20
MAX_WEIGHTS = 10**9
MAX_FEATURE_MAP = 10**9
MAX_STRIDE = 4096
MAX_VALUES = {
    **dict.fromkeys(("width", "height"), MAX_SIDE),
    **dict.fromkeys(("size", "stride", "padding"), 32),
    "classes": 100_000,
}
MAX_OTHER_VALUE = 10**6


class Section(NamedTuple):
    """One `[name]` and its keys."""

    name: str
    options: dict[str, str]
    location: str  # The file and line, for messages.

    def refuse(self, why: str) -> UserError:
        """Returns an error that names this section."""
        return UserError(f"{self.location}, [{self.name}]: {why}")

    def numbers(self, key: str, default: str = "") -> list[float]:
        """Parses the value of a key as a list of numbers, and refuses any beyond its limit."""
        text, limit = self.options.get(key, default), MAX_VALUES.get(key, MAX_OTHER_VALUE)
        try:
            values = [float(part) for part in text.split(",") if part]
        except ValueError:
            raise self.refuse(f"{key}={text:.60} is not made of numbers.") from None
        if not all(abs(value) <= limit for value in values):
            raise self.refuse(f"{key}={text:.60} is not within the limit of {limit:,}.")
        return values

    def integer(self, key: str, default: int, at_least: int = 0) -> int:
        """Parses the value of a key as an integer."""
        values = self.numbers(key, str(default))
        if len(values) != 1 or not values[0].is_integer() or values[0] < at_least:
            raise self.refuse(f"{key} must be one integer, at least {at_least}.")
        return int(values[0])


class Cfg(NamedTuple):
    """A network as darknet describes it."""

    net: Section
    layers: dict[int, Layer]  # By darknet's index. Sources count back, and a conv has "flipped".
    ending: Section | None  # [region], [detection] or [softmax]. A backbone has none.
    signed_input: bool  # Whether a [crop] layer maps the pixels to [-1, 1].
    input: Shape  # After any [crop].
    output: Shape


def read_cfg(path: Path) -> Cfg:
    """Reads a .cfg file. An unsupported layer or setting raises an error that names it."""
    sections = [section for section in _sections(path) if section.name != "cost"]
    if not sections or sections[0].name != "net":
        raise UserError(f"{path} is not a darknet cfg: it does not begin with [net].")
    for section in sections:
        for key, value in REQUIRED.get(section.name, {}).items():
            if section.numbers(key, str(value)) != [value]:
                raise section.refuse(
                    f"{key}={section.options[key]} is not supported, only {value}."
                )
    net, *rest = sections
    if len(rest) > tables.MAX_LAYERS:
        raise UserError(f"{path} has {len(rest):,} layers, and the limit is {tables.MAX_LAYERS:,}.")
    ending = rest.pop() if rest and rest[-1].name in OUTPUT_SECTIONS else None
    crop = rest[0] if rest and rest[0].name == "crop" else None
    layers = {i: _layer(section, i) for i, section in enumerate(rest) if section is not crop}
    if not any("filters" in layer for layer in layers.values()):
        raise UserError(f"{path} has no layer with weights.")
    shape = _input_shape(net, crop, ending)
    if shape.channels == 1 and next(iter(layers.values()))["type"] != "conv":
        raise net.refuse("with channels=1, the first layer must be a convolution.")
    signed_input = crop is not None and not crop.integer("noadjust", 0)
    return Cfg(net, layers, ending, signed_input, shape, _check_layers(layers, rest, shape))


def _input_shape(net: Section, crop: Section | None, ending: Section | None) -> Shape:
    size = [net.integer(side, 0, 1) for side in ("height", "width")]
    if (channels := net.integer("channels", 3)) not in (1, 3):
        raise net.refuse(f"channels={channels} is not supported, only 1 or 3.")
    if crop is None:
        return Shape(size[0], size[1], channels)
    cropped = [crop.integer(f"crop_{side}", 1, 1) for side in ("height", "width")]
    if cropped[0] > size[0] or cropped[1] > size[1]:
        raise crop.refuse("it is larger than the width and height in [net].")
    if cropped != size and ending and ending.name != "softmax":
        raise crop.refuse("in a detector, only a crop to the input's size is supported.")
    return Shape(cropped[0], cropped[1], channels)


def _check_layers(layers: dict[int, Layer], sections: list[Section], start: Shape) -> Shape:
    """Refuses layers that do not fit together or exceed a limit, and returns the last shape."""
    shapes, weights, strides = [start], 0, tables.strides(list(layers.values()))
    for (index, layer), stride in zip(layers.items(), strides, strict=True):
        try:
            shapes.append(output_shape(layer, shapes))
        except UserError as error:
            raise sections[index].refuse(str(error)) from None
        weights += count_weights(layer, shapes[-2])
        for what, value, limit in (
            ("number of weights up to here", weights, MAX_WEIGHTS),
            ("number of its outputs", math.prod(shapes[-1]), MAX_FEATURE_MAP),
            ("stride in input pixels", stride, MAX_STRIDE),
        ):
            if value > limit:
                raise sections[index].refuse(f"the {what} is {value:,}. The limit is {limit:,}.")
        if stride < 1:
            raise sections[index].refuse("a feature map larger than the input is not supported.")
    return shapes[-1]


def _sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, line in enumerate(read_text(path, limit=MAX_BYTES).splitlines(), 1):
        # darknet reads a number up to its first other character, so a comment can follow it.
        line = "".join(re.split("[#;]", line)[0].split())
        if not line:
            continue
        key, equals, value = line.partition("=")
        if line.startswith("["):
            name = line.strip("[]")
            sections.append(Section(ALIASES.get(name, name), {}, f"{path}, line {number}"))
        elif equals and sections:
            sections[-1].options.setdefault(key, value)  # As in darknet, the first value wins.
        else:
            raise UserError(f"{path}, line {number}: {line[:40]!r} is not [section] or key=value.")
    return sections


def _layer(section: Section, index: int) -> Layer:
    integer, options = section.integer, section.options
    activation = options.get("activation", "linear" if section.name == "shortcut" else "logistic")
    batch_norm = bool(integer("batch_normalize", 0))
    if activation not in ACTIVATIONS:
        raise section.refuse(
            f"the activation {activation} is not supported, only {', '.join(ACTIVATIONS)}."
        )
    if options.keys() & {"stride_x", "stride_y"}:
        raise section.refuse("stride_x and stride_y are not supported.")
    stride = integer("stride", 2 if section.name == "upsample" else 1, 1)
    size = integer("size", stride if section.name == "maxpool" else 1, 1)
    filters = integer("filters", 1, 1)
    match section.name:
        case "convolutional":
            layer = tables.conv(
                filters,
                size,
                stride,
                batch_norm=batch_norm,
                activation=activation,
                padding=size // 2 if integer("pad", 0) else integer("padding", 0),
                groups=integer("groups", 1, 1),
            )
            return layer | {"flipped": bool(integer("flipped", 0))}
        case "local":
            if integer("pad", 0) not in (0, size // 2):
                raise section.refuse("only pad=0 or size=3 with pad=1 is supported.")
            return tables.local(
                filters, size, stride, padding=integer("pad", 0), activation=activation
            )
        case "connected":
            return tables.dense(
                integer("output", 1, 1), batch_norm=batch_norm, activation=activation
            )
        case "maxpool":
            return tables.maxpool(size, stride, integer("padding", size - 1))
        case "route":
            return tables.route(*_sources(section, "layers", index))
        case "shortcut":
            if options.get("weights_type", "none") != "none":
                raise section.refuse("weights_type is not supported.")
            return tables.shortcut(*_sources(section, "from", index), activation=activation)
        case "dropout":
            rates = section.numbers("probability", "0.5")
            if len(rates) != 1 or not 0 <= rates[0] < 1:
                raise section.refuse("probability must be one number, at least 0 and below 1.")
            return tables.dropout(rates[0])
        case "reorg":
            return tables.reorg(stride)
        case "upsample":
            return tables.upsample(stride)
        case "avgpool":
            return tables.avgpool()
    raise section.refuse(
        "this layer is not supported here. detect reads YOLOv1, YOLOv2, YOLO9000 and their "
        "classifiers."
    )


def _sources(section: Section, key: str, index: int) -> list[int]:
    """Returns how far back each layer that the key names is, as a negative number."""
    sources = [int(n) if n <= -1 else int(n) - index for n in section.numbers(key)]
    if not sources or not all(-index <= source < 0 for source in sources):
        raise section.refuse(f"{key} must name earlier layers.")
    return sources


def write_cfg(
    net: Mapping[str, Any], layers: Sequence[Layer], ending: tuple[str, Mapping[str, Any]]
) -> str:
    """Returns the text of a .cfg file. Routes must count back, and reorgs must be darknet's."""
    sections = [("net", net), *map(_section, layers), ending]
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key}={_text(value)}\n" for key, value in options.items())
        for name, options in sections
    )


def _section(layer: Layer) -> tuple[str, Mapping[str, Any]]:
    def keys(*names: str) -> dict[str, Any]:
        return {name: layer[name] for name in names}

    match layer["type"]:
        case "conv":
            padding = {"pad": 1} if layer["padding"] == layer["size"] // 2 else keys("padding")
            rest = keys("filters", "size", "stride", "groups", "activation")
            return "convolutional", {"batch_normalize": layer["batch_norm"]} | rest | padding
        case "local":
            padding = {"pad": layer["padding"]}
            return "local", keys("filters", "size", "stride", "activation") | padding
        case "dense":
            options = {"batch_normalize": layer["batch_norm"], "output": layer["filters"]}
            return "connected", options | keys("activation")
        case "maxpool":
            padding = {} if layer["padding"] == layer["size"] - 1 else keys("padding")
            return "maxpool", keys("size", "stride") | padding
        case "route":
            return "route", {"layers": layer["sources"]}
        case "shortcut":
            return "shortcut", {"from": layer["sources"]} | keys("activation")
        case "dropout":
            return "dropout", {"probability": layer["rate"]}
    return layer["type"], keys("stride") if "stride" in layer else {}


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return str(int(value) if isinstance(value, bool) else value)
