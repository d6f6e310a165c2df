"""A synthetic data set of shapes, so that the demo and the tests need no files and no network."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from detect.data.images import ImageBytes
from detect.data.samples import Dataset, Samples
from detect.errors import UserError, suggest

SCHEME = "drawn:"
CLASSES = ("circle", "cross", "ring", "square", "star", "triangle")
TREE = {"round": ["circle", "ring"], "angular": ["square", "triangle"], "spiky": ["star", "cross"]}
WITH_BOXES = ("circle", "square", "star")
SPLITS = {"train": 2000, "val": 100, "test": 300}
SIDES = (96, 128)  # The minimum and maximum side of an image.
MAX_OCCLUSION = 0.3  # The largest fraction of a box that another box may cover.
SUBPIXEL_BITS = 4


def dataset(source: str) -> Dataset:
    """Generates the data set named `drawn:NAME`, which is the same at every call.

    `shapes` has boxes. `some-shapes` is the same, except that its training images show only the
    classes of `WITH_BOXES`. `labels` has one shape in each image, with its label and no box.
    """
    names = [f"{SCHEME}{name}" for name in ("shapes", "some-shapes", "labels")]
    if source not in names:
        raise UserError(f"There is no data set {source}. {suggest(source, names)}")

    def draw(split: str, count: int) -> Samples:
        if source.endswith(":labels"):
            samples = draw_samples(f"labels_{split}", count, max_shapes=1)
            return replace(samples.keep_boxes(np.zeros(count, bool)), image_labels=samples.labels)
        classes = WITH_BOXES if split == "train" and source.endswith(":some-shapes") else CLASSES
        return draw_samples(split, count, classes).with_classes(CLASSES)

    splits = {split: draw(split, count) for split, count in SPLITS.items()}
    return Dataset(CLASSES, splits, source=source)


def draw_samples(
    name: str, count: int, classes: Sequence[str] = CLASSES, max_shapes: int = 4
) -> Samples:
    """Generates `count` cluttered images with one to `max_shapes` shapes each, seeded by `name`."""
    rng = np.random.default_rng(list(name.encode()))
    images, boxes, labels = zip(
        *(_scene(rng, classes, max_shapes) for _ in range(count)), strict=True
    )
    ids = [f"{name}_{index:04}" for index in range(count)]
    files = [
        ImageBytes(f"{id_}.jpg", cv2.imencode(".jpg", image)[1].tobytes())
        for id_, image in zip(ids, images, strict=True)
    ]
    return Samples.from_lists(classes, ids, files, [x.shape[:2] for x in images], boxes, labels)


def _scene(
    rng: np.random.Generator, classes: Sequence[str], max_shapes: int
) -> tuple[np.ndarray, list[np.ndarray], list[int]]:
    size = rng.integers(*SIDES, size=2, endpoint=True)  # width, height
    image = _draw_background(rng, size)
    boxes: list[np.ndarray] = []
    labels = []
    for _ in range(rng.integers(1, max_shapes, endpoint=True)):
        label = int(rng.integers(len(classes)))
        contours = _outline(classes[label], rotation=rng.uniform(-0.4, 0.4))
        radius = 10 * 3.5 ** rng.random() * rng.uniform(0.85, 1.15, 2)
        centre = rng.uniform(radius + 1, size - radius - 1)
        contours = [centre + radius * contour for contour in contours]
        # Smoothing the edge widens a shape by about half a pixel.
        box = np.r_[contours[0].min(axis=0) - 0.5, contours[0].max(axis=0) + 0.5]
        if any(_occlusion(box, other) > MAX_OCCLUSION for other in boxes):
            continue
        # OpenCV counts from pixel centres, and boxes from pixel edges.
        points = [np.rint((c - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32) for c in contours]
        cv2.fillPoly(image, points, _bright_colour(rng), cv2.LINE_AA, SUBPIXEL_BITS)
        boxes.append(box)
        labels.append(label)
    return image, boxes, labels


def _draw_background(rng: np.random.Generator, size: np.ndarray) -> np.ndarray:
    """Draws a background of dim blotches under bright scratches and specks."""
    blotches = rng.integers(0, 120, (5, 5, 3), np.uint8)
    image = cv2.resize(blotches, size.tolist(), interpolation=cv2.INTER_CUBIC)
    for length in (40, 40, 40, 20, 20, 1, 1, 1, 1):
        start = rng.integers(0, size)
        end = start + rng.integers(-length, length, 2)
        thickness = 1 if length > 1 else 3
        cv2.line(image, start.tolist(), end.tolist(), _bright_colour(rng), thickness, cv2.LINE_AA)
    return image


def _bright_colour(rng: np.random.Generator) -> list[int]:
    return rng.permutation(rng.integers([190, 90, 0], 256)).tolist()


def _outline(shape: str, rotation: float) -> list[np.ndarray]:
    """Returns a shape's contours within the unit circle: the outer one, then any hole."""

    def polygon(radii: Sequence[float], repeats: int, start: float = -np.pi / 2) -> np.ndarray:
        radius = np.tile(radii, repeats)
        angle = start + rotation + np.linspace(0, 2 * np.pi, len(radius), endpoint=False)
        return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)

    match shape:
        case "circle":
            return [polygon([1], 32)]
        case "ring":
            return [polygon([1], 32), polygon([0.55], 32)]
        case "square":
            return [polygon([1], 4, np.pi / 4)]
        case "triangle":
            return [polygon([1], 3)]
        case "star":
            return [polygon([1, 0.45], 5)]
        case _:
            corners = [polygon([1], 4, -0.3), polygon([1], 4, 0.3), polygon([0.42], 4, np.pi / 4)]
            return [np.stack(corners, axis=1).reshape(-1, 2)]


def _occlusion(a: np.ndarray, b: np.ndarray) -> float:
    intersection = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return intersection / min((a[2:] - a[:2]).prod(), (b[2:] - b[:2]).prod())
