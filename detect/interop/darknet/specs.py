"""Turns a darknet cfg into the spec of a model."""

from pathlib import Path
from typing import Any

import numpy as np

from detect import nets
from detect.common import components
from detect.data.parsing import read_lines
from detect.data.trees import read_tree
from detect.errors import UserError
from detect.interop.classes import distinct
from detect.interop.darknet.cfg import Cfg, Section
from detect.models import build
from detect.models.spec import INFERENCE_KEYS, Spec
from detect.nets import tables
from detect.nets.tables import Layer

BACKBONES = (
    nets.darknet19(),
    nets.extraction(),
    nets.extraction(False),
    nets.tiny_darknet(1),
    nets.tiny_darknet(2),
)
RESIZES = {
    "stretch": {"mode": "stretch", "filter": "linear"},
    "letterbox": {"mode": "letterbox", "filter": "darknet"},
}
NMS = {"iou_threshold": 0.45, "score_threshold": 0.005, "max_detections": 1000}


def backbone_spec(backbone: dict[str, Any], image_size: int | list[int] = 224) -> Spec:
    """Returns the spec of a stand-in classifier, which holds a backbone that came with no head."""
    spec = {"fn": "detect.models:classifier", "classes": ["object"], "image_size": image_size}
    return spec | {"backbone": backbone, "resize": RESIZES["stretch"], "nms": NMS}


def cfg_spec(cfg: Cfg, path: Path, names: Path | None = None, resize: str = "stretch") -> Spec:
    """Returns the spec of the model that a cfg describes."""
    layers = [
        {key: value for key, value in layer.items() if key != "flipped"}
        for layer in cfg.layers.values()
    ]
    ending, size = cfg.ending, cfg.input[:2]
    if ending is None:
        return backbone_spec(_backbone(cfg, layers), list(size)) | {"stride": _stride(layers)}

    *hidden, output = _up_to_output(cfg, ending, layers)
    backbone, head = _split(hidden, ending)
    spec: Spec = {
        "image_size": list(size),
        "backbone": _backbone(cfg, backbone),
        "head": head,
        "output": output | {"batch_norm": False},  # Importing folds it into the kernel.
        "stride": _stride(backbone),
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
        anchors = (np.reshape(cells, (-1, 2)) * _stride(layers)).tolist()
        softmax = bool(ending.integer("softmax", 0)) or "tree" in ending.options
        spec |= {"fn": "detect.models:yolov2", "anchors": anchors, "softmax": softmax}
        coarsest = max(tables.strides(layers))
        if "tree" not in ending.options and any(side % coarsest for side in size):
            spec["extra_size"] = list(size)
        outputs = boxes * (5 + count)
    elif ending.name == "detection":
        if not ending.integer("sqrt", 0):
            raise ending.refuse("only sqrt=1 is supported.")
        grid = ending.integer("side", 7, 1)
        spec |= {"fn": "detect.models:yolov1", "grid": grid, "boxes": boxes}
        spec["nms"] = NMS | {"iou_threshold": 0.5, "score_threshold": 0.001}
        outputs = grid * grid * (5 * boxes + count)
    else:
        count = outputs = output["filters"]
        spec |= {"fn": "detect.models:classifier", "nms": {"max_detections": 5}}
        spec["resize"] = RESIZES[resize] | {"mode": "crop"}
    if output["filters"] != outputs:
        key = "output" if output["type"] == "dense" else "filters"
        raise ending.refuse(
            f"the layer before it has {key}={output['filters']}, and needs {key}={outputs}."
        )

    spec |= _classes(ending, path, names, count)
    if len(spec["classes"]) != count:
        raise ending.refuse(f"it has {count} classes, but {len(spec['classes'])} are named.")
    spec = components.complete(spec, keep=INFERENCE_KEYS)
    try:
        model = build(**spec)
    except UserError as error:
        raise ending.refuse(str(error)) from None
    try:
        model.check_size(size)
    except UserError as error:
        raise cfg.net.refuse(f"its width and height do not fit. {error}") from None
    return spec


def _backbone(cfg: Cfg, layers: list[Layer]) -> dict[str, Any]:
    mean, std = (127.5, 127.5) if cfg.signed_input else (0.0, 255.0)
    return {"fn": "detect.nets:Darknet", "layers": layers, "mean": [mean] * 3, "std": [std] * 3}


def _stride(layers: list[Layer]) -> int:
    return tables.strides(layers)[-1]


def _up_to_output(cfg: Cfg, ending: Section, layers: list[Layer]) -> list[Layer]:
    """Returns the layers up to the one that gives the ending its numbers.

    The layers after that are left out: dropout only trains, and a classifier averages by itself.
    """
    kinds = {"region": ["conv"], "detection": ["dense"], "softmax": ["conv", "dense"]}[ending.name]
    needless = ("dropout", "avgpool") if ending.name == "softmax" else ("dropout",)
    while layers[-1]["type"] in needless:
        layers = layers[:-1]
    if len(layers) < 2 or layers[-1]["type"] not in kinds:
        raise ending.refuse(f"it must follow hidden layers, then a {' or '.join(kinds)} layer.")
    if ending.name == "softmax" and cfg.output[:2] != (1, 1):
        raise ending.refuse(f"its input is {cfg.output}. Put [avgpool] before it.")
    return layers


def _split(hidden: list[Layer], ending: Section) -> tuple[list[Layer], list[Layer]]:
    """Splits layers into backbone and head.

    A known backbone ends where the configs end it, and a classifier's before its first layer that
    reads the whole feature map. Otherwise every layer belongs to the backbone.
    """
    ends = [len(known.layers) for known in BACKBONES if _starts_with(hidden, known.layers)]
    if ending.name == "softmax":
        whole = ("avgpool", "dense", "local")
        ends += [index for index, layer in enumerate(hidden) if index and layer["type"] in whole]
    strides = tables.strides(hidden)
    for end in ends:
        last_at = {stride: index for index, stride in enumerate(strides[:end])}
        stride_at = {index: stride for stride, index in last_at.items()}
        head = [dict(layer) for layer in hidden[end:]]
        routes = [(index, layer) for index, layer in enumerate(head, end) if "sources" in layer]
        for index, layer in routes:
            layer["sources"] = [
                s if index + s >= end else stride_at.get(index + s) for s in layer["sources"]
            ]
        reachable = not any(None in layer["sources"] for _, layer in routes)
        if reachable and (ending.name != "region" or strides[-1] == strides[end - 1]):
            return hidden[:end], head
    return hidden, []


def _starts_with(layers: list[Layer], start: tables.Table) -> bool:
    return layers[: len(start)] == list(start)


def _classes(ending: Section, path: Path, names: Path | None, count: int) -> dict[str, Any]:
    if "tree" not in ending.options:
        listed = [line for _, line in read_lines(names)] if names else [*map(str, range(count))]
        return {"classes": distinct(listed)}
    # darknet reads the path from its own folder, which is usually the one above the cfg.
    named = Path(ending.options["tree"].replace("\\", "/"))
    tried = [
        path.parent / named,
        path.resolve().parent.parent / named,
        path.parent / named.name,
        named,
    ]
    file = next((candidate for candidate in tried if candidate.is_file()), None)
    if file is None:
        raise ending.refuse(f"its tree is at none of {', '.join(map(str, tried))}.")
    tree = read_tree(file, names=names)
    if np.count_nonzero(np.diff(tree.parents)) + 1 != len(set(tree.parents)):
        raise UserError(
            f"{file} has siblings that are not on adjacent lines, which darknet trains as "
            "separate groups."
        )
    family = {"fn": "detect.models:yolo9000"} if ending.name == "region" else {}
    return family | {"classes": tree.names, "tree": tree.to_spec()}
