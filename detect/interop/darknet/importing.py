"""Imports a darknet .cfg with its .weights as a model."""

from pathlib import Path

import numpy as np

from detect.common import components, pytrees
from detect.common.progress import log
from detect.errors import UserError, suggest
from detect.interop import backbones
from detect.interop.darknet.cfg import Cfg, read_cfg
from detect.interop.darknet.specs import RESIZES, backbone_spec, cfg_spec
from detect.interop.darknet.weights import Header, read_header, read_weights
from detect.models import build
from detect.models.spec import variable_shapes
from detect.models.store import SavedModel
from detect.nets import tables
from detect.nets.layers import BatchNorm
from detect.nets.tables import Layer
from detect.structures import Model

PUBLISHED_BACKBONES = {
    record.darknet_weights.payload_bytes: name
    for name, record in backbones.BACKBONES.items()
    if record.darknet_weights
}
"""The backbones whose files need no cfg, by their length after the header."""
OUTPUT_NORM = (
    *("params/head/output_norm/bias", "params/head/output_norm/scale"),
    *("stats/head/output_norm/mean", "stats/head/output_norm/variance"),
)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""The shares of red, green and blue in grey."""


def import_darknet(
    weights: Path, cfg: Path | None = None, names: Path | None = None, resize: str | None = None
) -> SavedModel:
    """Reads darknet's files. A backbone's file gives a partial model, without the later layers.

    Args:
        weights: The .weights file.
        cfg: By default the .cfg file of the same name.
        names: One class per line. By default the .names file of the same name, or else numbers.
        resize: "stretch" or "letterbox". By default, as the darknet that wrote the file did.
    """
    if resize not in (None, *RESIZES):
        raise UserError(f"There is no resize {resize!r}. {suggest(resize or '', RESIZES)}")
    for given in filter(None, (weights, cfg, names)):
        if not given.is_file():
            raise UserError(f"{given}: no such file.")
    header = read_header(weights)
    cfg, names = cfg or _sibling_file(weights, ".cfg"), names or _sibling_file(weights, ".names")
    if cfg:
        parsed = read_cfg(cfg)
        spec = cfg_spec(parsed, cfg, names, resize or _default_resize(parsed, header))
        layers, is_grey = parsed.layers, parsed.input.channels == 1
    elif header.payload in PUBLISHED_BACKBONES:
        backbone = {"fn": PUBLISHED_BACKBONES[header.payload]}
        spec = backbone_spec(backbone)
        layers, is_grey = dict(enumerate(components.bind(backbone)().layers)), False
    else:
        raise UserError(f"{weights} does not say what network it is for. Name its cfg: --cfg=FILE.")

    model = build(**spec)
    arrays = _read_arrays(weights, layers, model, is_grey)
    missing = [
        name for name in layer_names(model) if name and f"params/{name}/kernel" not in arrays
    ]
    if missing:
        message = "%s ends early, so it can only initialise training. It lacks %s."
        log.info(message, weights, ", ".join(missing))
    tree = pytrees.unflatten(arrays)
    return SavedModel(spec, tree["params"], tree.get("stats", {}), partial=bool(missing))


def layer_names(model: Model) -> list[str | None]:
    """Returns each layer's variable path or None, for the backbone and then the head."""
    parts = {"backbone": model.network.backbone, "head": model.network.head}
    return [
        f"{part}/{name}" if name else None
        for part, module in parts.items()
        for name in tables.names(module.layers, head=part == "head")
    ]


def _read_arrays(
    weights: Path, layers: dict[int, Layer], model: Model, is_grey: bool
) -> dict[str, np.ndarray]:
    """Reads the weights of darknet's layers, and fits them to the model's variables.

    A model reads RGB and has no batch norm in its output, where the file may differ in both.
    """
    shapes = {path: leaf.shape for path, leaf in pytrees.flatten(variable_shapes(model)).items()}
    rows = zip(layers.items(), layer_names(model), strict=False)
    weighted = [(index, layer, name) for (index, layer), name in rows if name]
    first = f"params/{weighted[0][2]}/kernel"
    if is_grey:
        shapes[first] = (*shapes[first][:2], 1, shapes[first][3])
    shapes |= dict.fromkeys(OUTPUT_NORM, shapes["params/head/output/bias"])
    arrays = read_weights(weights, weighted, shapes)
    if is_grey:
        arrays[first] = arrays[first] * LUMA[:, None]
    if OUTPUT_NORM[0] in arrays:
        bias, scale, mean, variance = (arrays.pop(path) for path in OUTPUT_NORM)
        gain = scale / np.sqrt(variance + BatchNorm.epsilon)
        arrays["params/head/output/kernel"] = arrays["params/head/output/kernel"] * gain
        arrays["params/head/output/bias"] = bias - mean * gain
    return arrays


def _default_resize(cfg: Cfg, header: Header) -> str:
    """Guesses the resize: darknet 0.2.0 letterboxes for [region]; older ones and forks stretch."""
    is_region = cfg.ending is not None and cfg.ending.name == "region"
    letterbox = is_region and header.version == (0, 2, 0)
    return "letterbox" if cfg.net.integer("letter_box", int(letterbox)) else "stretch"


def _sibling_file(path: Path, suffix: str) -> Path | None:
    return path.with_suffix(suffix) if path.with_suffix(suffix).is_file() else None
