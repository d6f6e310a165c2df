"""Formats boxes, given in pixels of the upright image, as annotations that the readers accept."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import yaml
from lxml import etree
from lxml.builder import E

from detect.data.detections import VOC_SHIFT
from detect.data.readers.labelstudio import MODEL_VERSION


class Labelled(NamedTuple):
    """The objects of one image."""

    image: Path
    size: tuple[int, int]  # height, width
    boxes: np.ndarray
    labels: np.ndarray


def yolo_text(item: Labelled) -> bytes:
    """Returns a YOLO label file: a row per box, with its class and normalised centre and size."""
    low, high = np.split(item.boxes / np.tile(item.size[::-1], 2), 2, axis=1)
    rows = zip(item.labels, np.hstack([(low + high) / 2, high - low]), strict=True)
    return "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(x, *box) for x, box in rows).encode()


def yolo_data_yaml(classes: Sequence[str], images: str) -> bytes:
    """Returns the `data.yaml` of one split, whose images are in the folder `images` beside it."""
    config = {"train": images, "names": dict(enumerate(classes))}
    return yaml.safe_dump(config, encoding="utf-8", allow_unicode=True, sort_keys=False)


def voc_xml(item: Labelled, classes: Sequence[str]) -> bytes:
    """Returns a VOC `<annotation>` in integer pixels, since many VOC readers take nothing else."""
    low = np.minimum(item.boxes[:, :2].round(), np.subtract(item.size[::-1], 1))
    corners = np.hstack([low, np.maximum(item.boxes[:, 2:].round(), low + 1)]) + VOC_SHIFT
    objects = (
        E.object(
            E.name(classes[label]),
            E.difficult("0"),
            E.bndbox(*map(E, ("xmin", "ymin", "xmax", "ymax"), box)),
        )
        for label, box in zip(item.labels, corners.astype(int).astype(str).tolist(), strict=True)
    )
    size = E.size(E.width(str(item.size[1])), E.height(str(item.size[0])), E.depth("3"))
    root = E.annotation(E.filename(item.image.name), size, *objects)
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def coco_json(items: Iterable[Labelled], classes: Sequence[str]) -> bytes:
    """Returns a COCO annotation file that names each image by its absolute path."""
    images: list[dict] = []
    annotations: list[dict] = []
    for id_, (image, (height, width), boxes, labels) in enumerate(items, 1):
        name = image.absolute().as_posix()
        images.append({"id": id_, "file_name": name, "height": height, "width": width})
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
            ids = {"id": len(annotations) + 1, "image_id": id_, "category_id": label + 1}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            annotations.append(ids | shape | {"iscrowd": 0})
    categories = [{"id": id_, "name": name} for id_, name in enumerate(classes, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    return json.dumps(document).encode()


def cvat_xml(items: Iterable[Labelled], classes: Sequence[str]) -> bytes:
    """Returns a file of "CVAT for images 1.1"."""
    labels = E.labels(*(E.label(E.name(name)) for name in classes))
    root = E.annotations(E.version("1.1"), E.meta(E.task(labels)))
    # CVAT sorts a task's images by name, and falls back on `id` if a name is not found.
    for id_, item in enumerate(sorted(items, key=lambda item: item.image.name)):
        height, width = map(str, item.size)
        image = E.image(id=str(id_), name=item.image.name, width=width, height=height)
        for box, label in zip(item.boxes, item.labels, strict=True):
            corners = dict(
                zip(("xtl", "ytl", "xbr", "ybr"), map("{:.2f}".format, box), strict=True)
            )
            image.append(E.box(corners, label=classes[label], source="auto", occluded="0"))
        root.append(image)
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def cvat_labels(classes: Sequence[str]) -> bytes:
    """Returns what CVAT's raw label editor takes."""
    labels = [{"name": name, "type": "rectangle", "attributes": []} for name in classes]
    return json.dumps(labels, indent=1, ensure_ascii=False).encode()


def label_studio_tasks(items: Iterable[Labelled], classes: Sequence[str]) -> bytes:
    """Returns Label Studio's tasks, with the boxes as predictions and the images as local files."""
    tasks = []
    for image, (height, width), boxes, labels in items:
        region = {"from_name": "label", "to_name": "image", "type": "rectanglelabels"}
        common = region | {"original_width": width, "original_height": height}
        percentages = 100 * (boxes / ([width, height] * 2))
        result: list[dict] = []
        for (x1, y1, x2, y2), label in zip(percentages, labels, strict=True):
            box = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
            value = box | {"rectanglelabels": [classes[label]]}
            result.append(common | {"id": f"box{len(result)}", "value": value})
        data = {"image": f"/data/local-files/?d={quote(os.fsencode(image.as_posix()))}"}
        predictions = [{"model_version": MODEL_VERSION, "result": result}]
        tasks.append({"data": data, "predictions": predictions})
    return json.dumps(tasks).encode()


def label_studio_interface(classes: Sequence[str]) -> bytes:
    """Returns the labelling interface that those tasks need."""
    labels = (E.Label(value=name) for name in classes)
    image = E.Image(name="image", value="$image", zoom="true")
    view = E.View(image, E.RectangleLabels(*labels, name="label", toName="image"))
    return etree.tostring(view, encoding="utf-8", pretty_print=True)
