"""Generated images that cost as much to decode as VOC's: 500 x 375, in about 90 kB of JPEG."""

import json
import os

import cv2
import numpy as np

SIZE = (375, 500)
DISTINCT = 64


def image(seed):
    """Generates noise with the spectrum of a photograph, which falls as 1 / frequency."""
    rng = np.random.default_rng(seed)
    octaves = (
        cv2.resize(rng.normal(size=(SIZE[0] >> k, SIZE[1] >> k, 3 if k > 2 else 1)), SIZE[::-1])
        for k in range(7)
    )
    return np.uint8((128 + 19 * sum(map(np.atleast_3d, octaves))).clip(0, 255))


def images(folder, count):
    """Fills a folder, unless it exists. Most files are links, which take no space."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for index in range(count):
            if index % 50_000 < DISTINCT:  # A file can have only so many links.
                content = cv2.imencode(".jpg", image(index), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
                (folder / f"{index}.jpg").write_bytes(content)
            else:
                os.link(folder / f"{index % DISTINCT}.jpg", folder / f"{index}.jpg")
    return folder


def with_boxes(root, count, classes=20, boxes=3):
    """Writes a COCO folder under `root`, unless it exists, and returns it."""
    folder, rng = root / f"boxes-{count}-{classes}-{boxes}", np.random.default_rng(0)
    if not folder.exists():
        images(folder, count)
        sizes = rng.uniform(0.2, 1, (count * boxes, 2)) * SIZE[::-1] / np.sqrt(boxes)
        corners = rng.uniform(size=sizes.shape) * (SIZE[::-1] - sizes)
        document = {
            "categories": [{"id": k, "name": f"class{k}"} for k in range(classes)],
            "images": [
                {"id": k, "file_name": f"{k}.jpg", "height": SIZE[0], "width": SIZE[1]}
                for k in range(count)
            ],
            "annotations": [
                {"id": k, "image_id": k // boxes, "category_id": k % classes, "bbox": box}
                for k, box in enumerate(np.hstack([corners, sizes]).tolist())
            ],
        }
        (folder / "instances.json").write_text(json.dumps(document), "utf-8")
    return folder


def with_labels(root, count, classes=20):
    """Writes a folder of images for each class under `root`, and returns their parent."""
    folder = root / f"labels-{count}-{classes}"
    for label in range(classes):
        images(folder / f"class{label}", max(count // classes, 1))
    return folder
