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


def with_splits(root, count, classes=20):
    """Writes a YOLO folder of images that all differ, a fifth of them for validation."""
    folder, rng = root / f"splits-{count}", np.random.default_rng(0)
    textures = [image(seed).astype(np.float32) for seed in range(DISTINCT)]
    for index in range(0 if folder.exists() else count):
        path = folder / ("train" if index % 5 else "val") / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        scene = cv2.resize(rng.normal(0, 30, (12, 16, 3)).astype(np.float32), SIZE[::-1])
        texture = np.roll(textures[index % DISTINCT], rng.integers(SIZE), (0, 1))
        cv2.imwrite(
            str(path), np.uint8((texture + scene).clip(0, 255)), [cv2.IMWRITE_JPEG_QUALITY, 90]
        )
        path.with_suffix(".txt").write_text(f"{index // 5 % classes} 0.5 0.5 0.2 0.3\n", "utf-8")
    (folder / "classes.txt").write_text("".join(f"class{k}\n" for k in range(classes)), "utf-8")
    return folder


def with_labels(root, count, classes=20):
    """Writes a folder of images for each class under `root`, and returns their parent."""
    folder = root / f"labels-{count}-{classes}"
    for label in range(classes):
        images(folder / f"class{label}", max(count // classes, 1))
    return folder
