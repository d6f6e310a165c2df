"""Imports a darknet .cfg with its .weights as a model."""

from pathlib import Path
from typing import Any

import numpy as np

from detect import nets
from detect.common import components, pytrees
from detect.common.progress import log
from detect.data.parsing import read_lines
from detect.data.trees import read_tree
from detect.errors import UserError, suggest
from detect.interop import backbones
from detect.interop.classes import distinct
from detect.interop.darknet.cfg import Cfg, read_cfg
from detect.interop.darknet.weights import Header, read_header, read_weights
from detect.models import build
from detect.models.spec import INFERENCE_KEYS, Spec, output_shapes, variable_shapes
from detect.models.store import SavedModel
from detect.nets import tables
from detect.nets.tables import Layer
from detect.structures import Model

BACKBONES = (
    nets.darknet19(),
    nets.extraction(),
    nets.extraction(False),
    nets.tiny_darknet(1),
    nets.tiny_darknet(2),
)
PUBLISHED_BACKBONES = {
    record.darknet_weights.payload_bytes: name
    for name, record in backbones.BACKBONES.items()
    if record.darknet_weights
}
"""The backbones whose files need no cfg, by their length after the header."""
RESIZES = {
    "stretch": {"mode": "stretch", "filter": "linear"},
    "letterbox": {"mode": "letterbox", "filter": "darknet"},
}
NMS = {"iou_threshold": 0.45, "score_threshold": 0.005, "max_detections": 1000}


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
        layers = parsed.layers
    elif header.payload in PUBLISHED_BACKBONES:
        backbone = {"fn": PUBLISHED_BACKBONES[header.payload]}
        spec = {"fn": "detect.models:classifier", "classes": ["object"], "image_size": 224}
        spec |= {"backbone": backbone, "resize": RESIZES["stretch"], "nms": NMS}
        layers = list(components.bind(backbone)().layers)
    else:
        raise UserError(f"{weights} does not say what network it is for. Name its cfg: --cfg=FILE.")

    model = build(**spec)
    shapes = {path: leaf.shape for path, leaf in pytrees.flatten(variable_shapes(model)).items()}
    paths = layer_names(model)
    named = enumerate(zip(layers, paths, strict=False))
    arrays = read_weights(weights, [(i, layer, name) for i, (layer, name) in named if name], shapes)
    missing = [name for name in paths if name and f"params/{name}/kernel" not in arrays]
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


def cfg_spec(cfg: Cfg, path: Path, names: Path | None = None, resize: str = "stretch") -> Spec:
    """Returns the spec of the model that a cfg describes."""
    layers = [
        {key: value for key, value in layer.items() if key != "flipped"} for layer in cfg.layers
    ]
    ending, size = cfg.ending, [cfg.net.integer(side, 0, 1) for side in ("height", "width")]
    if ending.name == "softmax" and (not layers or layers.pop()["type"] != "avgpool"):
        raise ending.refuse("a classifier must end in a convolution, [avgpool] and [softmax].")
    kind = "dense" if ending.name == "detection" else "conv"
    if len(layers) < 2 or layers[-1]["type"] != kind or layers[-1]["batch_norm"]:
        raise ending.refuse(
            f"it must follow hidden layers, then a {kind} layer without batch norm."
        )
    backbone, head = _split(layers[:-1], keep_stride=ending.name == "region")
    mean, std = (127.5, 127.5) if cfg.signed_input else (0.0, 255.0)
    strides = tables.strides(layers)
    spec: Spec = {
        "image_size": size,
        "backbone": {
            "fn": "detect.nets:Darknet",
            "layers": backbone,
            "mean": [mean] * 3,
            "std": [std] * 3,
        },
        "head": head,
        "output": layers[-1],
        "stride": strides[len(backbone) - 1],
        "resize": RESIZES[resize],
        "nms": NMS,
    }

    count = ending.integer("classes", 20 if ending.name == "region" else 1, 1)
    boxes = ending.integer("num", 1, 1)
    if ending.name == "region":
        cells = ending.numbers("anchors")
        if len(cells) != 2 * boxes:
            raise ending.refuse(
                f"num={boxes} needs {2 * boxes} numbers in anchors, not {len(cells)}."
            )
        anchors = (np.reshape(cells, (-1, 2)) * strides[-1]).tolist()
        softmax = bool(ending.integer("softmax", 0)) or "tree" in ending.options
        spec |= {"fn": "detect.models:yolov2", "anchors": anchors, "softmax": softmax}
        outputs = boxes * (5 + count)
    elif ending.name == "detection":
        if not ending.integer("sqrt", 0):
            raise ending.refuse("only sqrt=1 is supported.")
        grid = ending.integer("side", 7, 1)
        spec |= {"fn": "detect.models:yolov1", "grid": grid, "boxes": boxes}
        spec["nms"] = NMS | {"iou_threshold": 0.5, "score_threshold": 0.001}
        outputs = grid * grid * (5 * boxes + count)
    else:
        count = outputs = layers[-1]["filters"]
        spec |= {"fn": "detect.models:classifier", "nms": {"max_detections": 5}}
        spec["resize"] = RESIZES[resize] | {"mode": "crop"}
    if layers[-1]["filters"] != outputs:
        key = "output" if kind == "dense" else "filters"
        raise ending.refuse(
            f"the layer before it has {key}={layers[-1]['filters']}, and needs {key}={outputs}."
        )

    spec |= _classes(cfg, path, names, count)
    if len(spec["classes"]) != count:
        raise ending.refuse(f"it has {count} classes, but {len(spec['classes'])} are named.")
    spec = components.complete(spec, keep=INFERENCE_KEYS)
    model = build(**spec)
    model.check_size((size[0], size[1]))
    try:
        output_shapes(model, (size[0], size[1]))
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise UserError(
            f"{path}: its layers do not fit together at this input size ({error})."
        ) from error
    return spec


def _split(hidden: list[Layer], *, keep_stride: bool) -> tuple[list[Layer], list[Layer]]:
    """Splits layers into backbone and head. A known backbone ends where the configs end it."""
    strides = tables.strides(hidden)
    for backbone in BACKBONES:
        end = len(backbone.layers)
        if hidden[:end] != list(backbone.layers):
            continue
        last_at = {stride: index for index, stride in enumerate(strides[:end])}
        stride_at = {index: stride for stride, index in last_at.items()}
        head = [dict(layer) for layer in hidden[end:]]
        routes = [(index, layer) for index, layer in enumerate(head, end) if "sources" in layer]
        for index, layer in routes:
            layer["sources"] = [
                s if index + s >= end else stride_at.get(index + s) for s in layer["sources"]
            ]
        reachable = not any(None in layer["sources"] for _, layer in routes)
        if reachable and (not keep_stride or strides[-1] == strides[end - 1]):
            return hidden[:end], head
    return hidden, []


def _classes(cfg: Cfg, path: Path, names: Path | None, count: int) -> dict[str, Any]:
    if "tree" not in cfg.ending.options:
        listed = [line for _, line in read_lines(names)] if names else [*map(str, range(count))]
        return {"classes": distinct(listed)}
    # darknet reads the path from its own folder, which is usually the one above the cfg.
    named = Path(cfg.ending.options["tree"].replace("\\", "/"))
    tried = [
        path.parent / named,
        path.resolve().parent.parent / named,
        path.parent / named.name,
        named,
    ]
    file = next((candidate for candidate in tried if candidate.is_file()), None)
    if file is None:
        raise cfg.ending.refuse(f"its tree is at none of {', '.join(map(str, tried))}.")
    tree = read_tree(file, names=names)
    if np.count_nonzero(np.diff(tree.parents)) + 1 != len(set(tree.parents)):
        raise UserError(
            f"{file} has siblings that are not on adjacent lines, which darknet trains as "
            "separate groups."
        )
    family = {"fn": "detect.models:yolo9000"} if cfg.ending.name == "region" else {}
    return family | {"classes": tree.names, "tree": tree.to_spec()}


def _default_resize(cfg: Cfg, header: Header) -> str:
    """Guesses the resize: darknet 0.2.0 letterboxes for [region]; older ones and forks stretch."""
    letterbox = cfg.ending.name == "region" and header.version == (0, 2, 0)
    return "letterbox" if cfg.net.integer("letter_box", int(letterbox)) else "stretch"


def _sibling_file(path: Path, suffix: str) -> Path | None:
    return path.with_suffix(suffix) if path.with_suffix(suffix).is_file() else None
