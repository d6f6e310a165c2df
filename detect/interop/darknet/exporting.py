"""Exports a model as darknet's .cfg, .weights and .names files."""

from pathlib import Path
from typing import Any

import numpy as np

from detect.common.files import write_atomic
from detect.errors import UserError
from detect.interop.darknet.cfg import write_cfg
from detect.interop.darknet.importing import layer_names
from detect.interop.darknet.weights import weights_bytes
from detect.models import build
from detect.models.family import family_of
from detect.models.spec import Spec
from detect.models.store import SavedModel
from detect.nets import Darknet, DarknetHead, tables
from detect.nets.tables import Layer
from detect.structures import Model, Size

Rows = list[tuple[Layer, str | None]]
"""Layers, each with the name of its variables if it has any."""


def export_darknet(saved: SavedModel, weights: Path, size: Size) -> list[Path]:
    """Writes the .weights file and the other files next to it, and returns their paths."""
    spec, model = saved.spec, build(**saved.spec)
    parts = model.network or (None, None)
    if not isinstance(parts[0], Darknet) or not isinstance(parts[1], DarknetHead):
        raise UserError(
            "darknet's format holds a YOLO or a classifier on a Darknet backbone, and this is "
            f"{spec['fn']} on {spec.get('backbone', {}).get('fn')}."
        )
    arrays = saved.arrays
    rows = _add_input_scaling(
        _replace_space_to_depth(_single_table(model), arrays), parts[0], arrays
    )
    net = {"batch": 1, "subdivisions": 1, "height": size[0], "width": size[1], "channels": 3}
    net["letter_box"] = spec["resize"]["mode"] == "letterbox"

    name, ending = _ending(spec)
    files = {".names": "".join(f"{label}\n" for label in spec["classes"])}
    if tree := spec.get("tree"):
        ending["tree"] = "".join(weights.with_suffix(".tree").name.split())
        files[".tree"] = "".join(
            f"node{node} {parent}\n" for node, parent in enumerate(tree["parents"])
        )
    files[".cfg"] = write_cfg(net, [layer for layer, _ in rows], (name, ending))
    paths = [
        weights.with_name(ending["tree"]) if s == ".tree" else weights.with_suffix(s) for s in files
    ]
    for path, text in zip(paths, files.values(), strict=True):
        write_atomic(path, text.encode())
    write_atomic(weights, weights_bytes([(layer, name) for layer, name in rows if name], arrays))
    return [weights, *paths]


def _ending(spec: Spec) -> tuple[str, dict[str, Any]]:
    section, count = family_of(spec).darknet_section, len(spec["classes"])
    if section == "softmax":
        return "softmax", {"groups": 1}
    if section == "detection" and spec["output"]["type"] == "dense":
        grid = {"side": spec["grid"], "num": spec["boxes"], "softmax": 0, "sqrt": 1}
        scales = {"rescore": 1, "noobject_scale": 0.5, "coord_scale": 5}
        return "detection", {"classes": count, "coords": 4} | grid | scales
    if section == "region" and spec.get("centres", "sigmoid") == "sigmoid":
        cells = (np.ravel(spec["anchors"]) / spec["stride"]).tolist()
        anchors = {"anchors": cells, "num": len(cells) // 2, "softmax": spec["softmax"]}
        training = {"bias_match": 1, "rescore": 1, "object_scale": 5, "thresh": 0.6}
        return "region", {"classes": count, "coords": 4} | anchors | training
    family = spec["fn"].partition(":")[2]
    raise UserError(f"darknet has no layer that decodes boxes as this {family} does.")


def _single_table(model: Model) -> Rows:
    """Joins the backbone and the head into one table, in which every route counts back."""
    backbone, head = model.network.backbone, model.network.head
    names = layer_names(model)
    rows: Rows = list(zip(backbone.layers, names, strict=False))
    last_at = {stride: index for index, stride in enumerate(tables.strides(backbone.layers))}

    def go_to(stride: int) -> None:
        if last_at[stride] != len(rows) - 1:
            rows.append((tables.route(last_at[stride] - len(rows)), None))

    while (coarsest := max(last_at)) < head.max_stride:
        go_to(coarsest)
        last_at[2 * coarsest] = len(rows)
        rows.append((tables.maxpool(), None))
    if head.layers[0]["type"] != "route" or min(head.layers[0]["sources"]) < 0:
        go_to(head.stride)
    for layer, name in zip(head.layers, names[len(backbone.layers) :], strict=True):
        if "sources" in layer:
            sources = [s if s < 0 else last_at[s] - len(rows) for s in layer["sources"]]
            layer = layer | {"sources": sources}
        rows.append((layer, name))
    return rows


def _replace_space_to_depth(rows: Rows, arrays: dict[str, np.ndarray]) -> Rows:
    """Replaces space-to-depth, which darknet lacks, with a strided identity convolution."""
    channels, changed = [3], []
    for index, (layer, name) in enumerate(rows):
        if layer["type"] == "route":
            channels.append(sum(channels[source] for source in layer["sources"]))
        else:
            fold = layer["stride"] ** 2 if layer["type"] == "reorg" else 1
            channels.append(layer.get("filters", channels[-1] * fold))
        if layer.get("order") == "space_to_depth":
            side, width, name = layer["stride"], channels[-1], f"fold{index}"
            layer = tables.conv(width, side, side, batch_norm=False, activation="linear", padding=0)
            identity = np.eye(width, dtype="f")
            arrays[f"params/{name}/kernel"] = identity.reshape(side, side, -1, width)
            arrays[f"params/{name}/bias"] = np.zeros(width)
        changed.append((layer, name))
    return changed


def _add_input_scaling(rows: Rows, backbone: Darknet, arrays: dict[str, np.ndarray]) -> Rows:
    """Prepends a 1 x 1 convolution for any input scaling other than darknet's 0 to 1."""
    gain, shift = 255 / np.array(backbone.std), -np.divide(backbone.mean, backbone.std)
    if (gain == 1).all() and not shift.any():
        return rows
    arrays |= {"params/scaling/kernel": np.diag(gain)[None, None], "params/scaling/bias": shift}
    return [(tables.conv(3, 1, batch_norm=False, activation="linear"), "scaling"), *rows]
