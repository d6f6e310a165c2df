"""Boxes as annotation files that the readers take back. They are given in upright pixels."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from lxml import etree
from lxml.builder import E

from detect.data.detections import VOC_SHIFT


class Labelled(NamedTuple):
    """The objects of one image."""

    image: Path
    size: tuple[int, int]  # height, width
    boxes: np.ndarray
    labels: np.ndarray


def yolo_text(one: Labelled) -> bytes:
    """A row for each box: its class, and its centre and size in fractions."""
    low, high = np.split(one.boxes / np.tile(one.size[::-1], 2), 2, axis=1)
    rows = zip(one.labels, np.hstack([(low + high) / 2, high - low]), strict=True)
    return "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(x, *box) for x, box in rows).encode()


def yolo_setup(classes: Sequence[str], images: str) -> bytes:
    """The `data.yaml` of one split, whose images are in that folder beside it."""
    setup = {"train": images, "names": dict(enumerate(classes))}
    return yaml.safe_dump(setup, encoding="utf-8", allow_unicode=True, sort_keys=False)


def voc_xml(one: Labelled, classes: Sequence[str]) -> bytes:
    """An `<annotation>`, in whole pixels, which is all that many of its readers take."""
    low = np.minimum(one.boxes[:, :2].round(), np.subtract(one.size[::-1], 1))
    corners = np.hstack([low, np.maximum(one.boxes[:, 2:].round(), low + 1)]) + VOC_SHIFT
    objects = (
        E.object(
            E.name(classes[label]),
            E.difficult("0"),
            E.bndbox(*map(E, ("xmin", "ymin", "xmax", "ymax"), box)),
        )
        for label, box in zip(one.labels, corners.astype(int).astype(str).tolist(), strict=True)
    )
    size = E.size(E.width(str(one.size[1])), E.height(str(one.size[0])), E.depth("3"))
    root = E.annotation(E.filename(one.image.name), size, *objects)
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def coco_json(pictures: Iterable[Labelled], classes: Sequence[str]) -> bytes:
    """COCO's annotations, which name each image by its absolute path."""
    images: list[dict] = []
    annotations: list[dict] = []
    for id_, (image, (height, width), boxes, labels) in enumerate(pictures, 1):
        name = image.absolute().as_posix()
        images.append({"id": id_, "file_name": name, "height": height, "width": width})
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
            own = {"id": len(annotations) + 1, "image_id": id_, "category_id": label + 1}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            annotations.append(own | shape | {"iscrowd": 0})
    categories = [{"id": id_, "name": name} for id_, name in enumerate(classes, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    return json.dumps(document).encode()
