"""Times every reader and every metric on generated data.

Each figure comes from a fresh process, with the files in the system's cache. The memory includes
the interpreter and its imports, and the time does not.
"""

import contextlib
import functools
import io
import json
import sys
import time
from pathlib import Path

import numpy as np
from harness import Row, attempt, part, peak_bytes
from PIL import Image

from detect import data, metrics

SIDE = 96  # Reading checks only a JPEG's two ends, so its size does not affect the time.
NAMES = [f"class{n}" for n in range(80)]
BOXES_PER_IMAGE = 7.5  # As in COCO.
MASK_POINTS = 30  # This makes the large file about as large as COCO's own.


def scene(count):
    """Yields each image's stem and its objects, as (label, x1, y1, x2, y2)."""
    rng = np.random.default_rng(0)
    for n in range(count):
        size = int((n + 1) * BOXES_PER_IMAGE) - int(n * BOXES_PER_IMAGE)
        corners = rng.uniform(1, SIDE / 2, (size, 4)) + np.array([0, 0, SIDE / 2, SIDE / 2])
        labels = rng.integers(len(NAMES), size=size).tolist()
        yield (
            f"{n:07}",
            [(x, *box) for x, box in zip(labels, corners.round(2).tolist(), strict=True)],
        )


def jpeg():
    file = io.BytesIO()
    Image.new("RGB", (SIDE, SIDE)).save(file, "JPEG")
    return file.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_images(folder, count):
    content = jpeg()
    for n in range(count):
        save(folder / f"{n:07}.jpg", content)


def write_class_folders(folder, count):
    for name in NAMES[:50]:
        write_images(folder / name, count // 50)


def write_voc(folder, count):
    size = f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"
    for stem, objects in scene(count):
        body = "".join(
            f"<object><name>{NAMES[label]}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for label, x1, y1, x2, y2 in objects
        )
        save(folder / f"{stem}.xml", f"<annotation>{size}{body}</annotation>")


def write_coco(folder, count, mask_points=0):
    mask = [np.random.default_rng(0).uniform(100, 600, 2 * mask_points).round(2).tolist()]
    images, annotations = [], []
    for n, (stem, objects) in enumerate(scene(count)):
        images.append({"id": n, "file_name": f"{stem}.jpg", "width": SIDE, "height": SIDE})
        for label, x1, y1, x2, y2 in objects:
            box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            ids = {"id": len(annotations) + 1, "image_id": n, "category_id": label}
            more = {"area": box[2] * box[3], "iscrowd": 0, "segmentation": mask}
            annotations.append({**ids, "bbox": box, **more})
    categories = [{"id": n, "name": name} for n, name in enumerate(NAMES)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    save(folder / "instances.json", json.dumps(document, separators=(",", ":")))


def write_yolo(folder, count):
    save(folder / "classes.txt", "\n".join(NAMES))
    for stem, objects in scene(count):
        rows = (
            f"{label} {(x1 + x2) / 2 / SIDE:f} {(y1 + y2) / 2 / SIDE:f} "
            f"{(x2 - x1) / SIDE:f} {(y2 - y1) / SIDE:f}\n"
            for label, x1, y1, x2, y2 in objects
        )
        save(folder / f"{stem}.txt", "".join(rows))


def write_csv(folder, count):
    rows = (
        f"{stem}.jpg,{NAMES[label]},{','.join(map(str, box))}\n"
        for stem, objects in scene(count)
        for label, *box in objects
    )
    save(folder / "boxes.csv", "filename,class,xmin,ymin,xmax,ymax\n" + "".join(rows))


def write_cvat(folder, count):
    parts = []
    for stem, objects in scene(count):
        parts.append(f'<image name="{stem}.jpg" width="{SIDE}" height="{SIDE}">')
        for label, x1, y1, x2, y2 in objects:
            parts.append(
                f'<box label="{NAMES[label]}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
            )
        parts.append("</image>")
    save(folder / "annotations.xml", f"<annotations>{''.join(parts)}</annotations>")


def write_labelme(folder, count):
    for stem, objects in scene(count):
        shapes = [
            {"label": NAMES[label], "points": [box[:2], box[2:]], "shape_type": "rectangle"}
            for label, *box in objects
        ]
        document = {"shapes": shapes, "imageWidth": SIDE, "imageHeight": SIDE}
        save(folder / f"{stem}.json", json.dumps(document))


def write_tfds(folder, count):
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    tfds.disable_progress_bar()
    kinds, content = tfds.features, jpeg()

    class Boxes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        code_path = None

        def _info(self):
            item = {"label": kinds.ClassLabel(names=NAMES), "bbox": kinds.BBoxFeature()}
            features = kinds.FeaturesDict({"image": kinds.Image(), "objects": kinds.Sequence(item)})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for stem, objects in scene(count):
                items = [
                    {"label": label, "bbox": kinds.BBox(y1 / SIDE, x1 / SIDE, y2 / SIDE, x2 / SIDE)}
                    for label, x1, y1, x2, y2 in objects
                ]
                yield stem, {"image": io.BytesIO(content), "objects": items}

    builder = Boxes(data_dir=folder.parent / "prepared", file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    Path(builder.data_dir).rename(folder)


WRITERS = {
    "VOC": write_voc,
    "COCO": write_coco,
    "YOLO": write_yolo,
    "CSV": write_csv,
    "CVAT": write_cvat,
    "LabelMe": write_labelme,
    "class folders": write_class_folders,
}
if sys.platform == "linux":  # Elsewhere TFDS does not bring ArrayRecord.
    WRITERS["TFDS"] = write_tfds


def measured(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return {"s": time.perf_counter() - start, "GB": peak_bytes() / 1e9}


def read_all(source, count, **options):
    [samples] = data.read(source, **options).splits.values()
    assert len(samples) == count
    assert len(samples.boxes) == int(count * BOXES_PER_IMAGE) or samples.image_labels.min() >= 0


def load_with_pycocotools(path):
    from pycocotools.coco import COCO

    with contextlib.redirect_stdout(io.StringIO()):
        COCO(str(path))


def large_coco(bench, count=120_000):
    path, images = bench.scratch / "coco/set/instances.json", bench.scratch / "images"
    attempt(bench.fresh, write_coco, path.parent, count, MASK_POINTS)
    write_images(images, count)
    measure = functools.partial(attempt, bench.fresh, measured)
    ours = measure(read_all, path, count, pixels=False)
    theirs = measure(load_with_pycocotools, path)
    work = f"A COCO file of {count:,} images and {count * BOXES_PER_IMAGE:,.0f} masks"
    for unit in ("s", "GB"):
        yield Row(work, unit, part(ours, unit), "pycocotools", part(theirs, unit))
    checking = measure(read_all, path, count, images=images)
    yield Row("The same, checking every image", "s", part(checking, "s"))


def every_format(bench, counts=(5_000, 50_000)):
    for count in counts:
        image_dir = bench.scratch / f"images{count}"
        write_images(image_dir, count)
        for name, write in WRITERS.items():
            folder = bench.scratch / f"{name}{count}"
            images = None if write is write_class_folders else image_dir
            attempt(bench.fresh, write, folder, count)
            result = attempt(bench.fresh, measured, read_all, folder, count, images=images)
            yield Row(f"Reading and checking {name}, {count:,} images", "s", part(result, "s"))


def every_metric(bench, count=5_000, detections=100_000):
    stems, objects = zip(*scene(count), strict=True)
    boxes = [[box for _, *box in items] for items in objects]
    labels = [[label for label, *_ in items] for items in objects]
    truth = data.Samples.from_lists(NAMES, stems, None, [(SIDE, SIDE)] * count, boxes, labels)
    rng = np.random.default_rng(0)
    targets = rng.integers(len(truth.boxes), size=detections)
    noisy = truth.boxes[targets] + rng.normal(0, 5, (detections, 4))
    results = metrics.Results(
        truth.rows[targets], noisy, rng.random(detections), truth.labels[targets]
    )
    for metric in ("voc07", "voc", "coco"):
        result = attempt(bench.fresh, measured, metrics.score, metric, truth, results)
        work = f"`{metric}` of {detections:,} detections on {count:,} images"
        yield Row(work, "s", part(result, "s"))
