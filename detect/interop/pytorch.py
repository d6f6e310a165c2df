"""Imports the SSD300 of torchvision and of ssd.pytorch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detect.common import components, pytrees
from detect.common.progress import log
from detect.data.parsing import read_lines
from detect.errors import UserError
from detect.interop import classes
from detect.interop.classes import distinct
from detect.interop.state_dicts import read_state_dict
from detect.interop.timm import VGG_CONVOLUTIONS
from detect.models import build
from detect.models.spec import INFERENCE_KEYS, Spec, variable_shapes
from detect.models.store import SavedModel

VOC_SIZES = (30, 60, 111, 162, 213, 264, 315)
COCO_SIZES = (21, 45, 99, 153, 207, 261, 315)
SHAPES = (4, 6, 6, 6, 4, 4)
"""The number of priors per cell, for each level."""
BACKBONE = [*VGG_CONVOLUTIONS, "fc6", "fc7"]
EXTRAS = [f"extra{level}_{layer}" for level in range(2, 6) for layer in (1, 2)]
VGG_INDICES = [name.removeprefix("features.") for name in VGG_CONVOLUTIONS.values()] + ["31", "33"]
"""The index of each of `BACKBONE` in ssd.pytorch's list of layers."""


class Port(NamedTuple):
    """What one implementation calls its layers, and what its weights were trained to expect."""

    name: str
    backbone: Sequence[str]
    extras: Sequence[str]
    l2_norm: str
    box_heads: str
    class_heads: str
    classes: Sequence[str]  # Those of its published weights.
    settings: Callable[[int], Spec]  # For a number of classes.


def _settings(mean: Sequence[float], sizes: Sequence[int], clip: str, **limits: int) -> Spec:
    steps = (8, 16, 32, 64, 100, 300)
    return {
        "fn": "detect.models:ssd",
        "image_size": 300,
        "backbone": {"fn": "detect.nets:VGG16", "mean": mean, "std": (1.0, 1.0, 1.0)},
        "priors": {"fn": "detect.ops:ssd_priors", "sizes": sizes, "steps": steps, "clip": clip},
        "resize": {"mode": "stretch", "filter": "linear"},
        "nms": {"iou_threshold": 0.45, "score_threshold": 0.01, "across_classes": False} | limits,
    }


def _torchvision_settings(count: int) -> Spec:
    mean = [255 * share for share in (0.48235, 0.45882, 0.40784)]
    spec = _settings(mean, COCO_SIZES, "sizes", max_candidates=400, max_detections=200)
    return spec | {"clip_boxes": True}


def _ssd_pytorch_settings(count: int) -> Spec:
    """Returns ssd.pytorch's settings: VOC's priors only for 20 classes; only a per-class limit."""
    sizes = VOC_SIZES if count == len(classes.VOC) else COCO_SIZES
    mean = (123.0, 117.0, 104.0)
    return _settings(mean, sizes, "centres", max_candidates=200, max_detections=200 * count)


TORCHVISION = Port(
    "torchvision's ssd300_vgg16",
    backbone=[
        *(f"backbone.features.{index}" for index in VGG_INDICES[:10]),
        *(f"backbone.extra.0.{index}" for index in ("1", "3", "5", "7.1", "7.3")),
    ],
    extras=[f"backbone.extra.{block}.{index}" for block in range(1, 5) for index in (0, 2)],
    l2_norm="backbone.scale_weight",
    box_heads="head.regression_head.module_list",
    class_heads="head.classification_head.module_list",
    classes=classes.COCO_BY_ID,
    settings=_torchvision_settings,
)
SSD_PYTORCH = Port(
    "ssd.pytorch's SSD300",
    backbone=[f"vgg.{index}" for index in VGG_INDICES],
    extras=[f"extras.{index}" for index in range(8)],
    l2_norm="L2Norm.weight",
    box_heads="loc",
    class_heads="conf",
    classes=classes.VOC,
    settings=_ssd_pytorch_settings,
)


def import_pytorch(weights: Path, names: Path | None = None) -> SavedModel:
    """Reads a checkpoint. ssd.pytorch's vgg16_reducedfc gives a partial model, with no head.

    `names` has one class per line, and may begin with the background.
    """
    for given in filter(None, (weights, names)):
        if not given.is_file():
            raise UserError(f"{given}: no such file.")
    state = read_state_dict(weights)
    partial = f"{VGG_INDICES[-1]}.weight" in state
    if partial:
        state = {f"vgg.{name}": array for name, array in state.items()}
    port = next((p for p in (TORCHVISION, SSD_PYTORCH) if f"{p.backbone[0]}.weight" in state), None)
    if port is None:
        raise UserError(
            f"{weights} does not hold {TORCHVISION.name}, {SSD_PYTORCH.name} or its VGG: its "
            f"tensors are {', '.join([*state][:3]) or 'none'} and so on. An ImageNet backbone "
            "needs no import: train with --config.pretrained=FILE."
        )

    def refuse(how: str) -> UserError:
        return UserError(
            f"{weights} looks like {port.name}, but {how}. Other variants are not read."
        )

    try:
        arrays = _layers(state, "backbone", BACKBONE, port.backbone)
        if not partial:
            arrays |= _head(state, port)
    except KeyError as error:
        raise refuse(f"it has no {error.args[0]}") from None
    except ValueError as error:
        raise refuse(f"its layers have other shapes ({error})") from None
    if state:
        raise refuse(f"it also has {next(iter(state))}")

    count = len(port.classes) if partial else len(arrays["head/output0/bias"]) // SHAPES[0] - 5
    spec = port.settings(count) | {"classes": _classes(port, count, names)}
    spec = components.complete(components.to_json(spec), keep=INFERENCE_KEYS)
    shapes = pytrees.flatten(variable_shapes(build(**spec))["params"])
    for path, array in arrays.items():
        if array.shape != shapes[path].shape:
            raise refuse(f"its {path} has shape {array.shape}, and not {shapes[path].shape}")
        if not np.isfinite(array).all():
            raise UserError(f"{weights} has values that are not finite, in {path}.")
    if not partial:
        log.info("This is %s, with priors of sizes %s.", port.name, spec["priors"]["sizes"])
    return SavedModel(spec, pytrees.unflatten(arrays), {}, partial)


def _layers(
    state: dict[str, np.ndarray], part: str, ours: Sequence[str], theirs: Sequence[str]
) -> dict[str, np.ndarray]:
    """Takes convolutions out of `state`, and returns their arrays by path."""
    arrays = {}
    for name, source in zip(ours, theirs, strict=True):
        arrays[f"{part}/{name}/kernel"] = state.pop(f"{source}.weight").transpose(2, 3, 1, 0)
        arrays[f"{part}/{name}/bias"] = state.pop(f"{source}.bias")
    return arrays


def _head(state: dict[str, np.ndarray], port: Port) -> dict[str, np.ndarray]:
    """Takes the head out of `state`. Each prior's offsets and logits become adjacent outputs."""
    arrays = _layers(state, "head", EXTRAS, port.extras)
    arrays["head/l2_norm/scale"] = state.pop(port.l2_norm)
    for level, shapes in enumerate(SHAPES):
        offsets, logits = (
            _layers(state, "head", [f"output{level}"], [f"{heads}.{level}"])
            for heads in (port.box_heads, port.class_heads)
        )
        for path in offsets:
            outer = offsets[path].shape[:-1]
            by_prior = [x[path].reshape(*outer, shapes, -1) for x in (offsets, logits)]
            arrays[path] = np.concatenate(by_prior, axis=-1).reshape(*outer, -1)
    return arrays


def _classes(port: Port, count: int, names: Path | None) -> list[str]:
    """Returns the class names. A repeated one gets its PyTorch label, which counts from 1."""
    if names:
        listed = [line for _, line in read_lines(names)]
        if len(listed) not in (count, count + 1):
            raise UserError(
                f"{names} lists {len(listed)} classes, but the weights have {count}. Give "
                f"{count} lines, or {count + 1} with the background first."
            )
        listed = listed[-count:]
    elif count == len(port.classes):
        listed = list(port.classes)
    else:
        log.info("The classes are numbered from 1. Name them with --names=FILE.")
        listed = [str(label) for label in range(1, count + 1)]
    return distinct(listed, 1)
