"""Time and peak memory of every reader, and the time of the metrics, on generated data.

    python benchmarks/readers.py [coco] [formats] [metrics]

Each figure comes from a fresh process, with the files in the system's cache. The memory includes
the interpreter and its imports, and the time does not.
"""

import contextlib
import io
import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from memory import peak_bytes
from PIL import Image

from detect import data, metrics

SIDE = 96  # Reading looks at a JPEG's two ends, so small pictures cost what large ones do.
NAMES = [f"class{n}" for n in range(80)]
BOXES_PER_PICTURE = 7.5  # As in COCO.
MASK_POINTS = 30  # This makes the large file about as large as COCO's own.


def scene(count):
    """Yields each picture's stem and its objects, as (label, x1, y1, x2, y2)."""
    rng = np.random.default_rng(0)
    for n in range(count):
        size = int((n + 1) * BOXES_PER_PICTURE) - int(n * BOXES_PER_PICTURE)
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


def write_pictures(folder, count):
    content = jpeg()
    for n in range(count):
        save(folder / f"{n:07}.jpg", content)


def write_class_folders(folder, count):
    for name in NAMES[:50]:
        write_pictures(folder / name, count // 50)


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
    return f"{time.perf_counter() - start:6.2f} s {peak_bytes() / 1e9:5.2f} GB"


def in_fresh_process(function, *args, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args, **options).result()


def read_all(source, count, **options):
    [samples] = data.read(source, **options).splits.values()
    assert len(samples) == count
    assert len(samples.boxes) == int(count * BOXES_PER_PICTURE) or samples.image_labels.min() >= 0


def load_with_pycocotools(path):
    from pycocotools.coco import COCO

    with contextlib.redirect_stdout(io.StringIO()):
        COCO(str(path))


def large_coco(root, count=120_000):
    path, pictures = root / "coco/set/instances.json", root / "pictures"
    in_fresh_process(write_coco, path.parent, count, MASK_POINTS)
    write_pictures(pictures, count)
    boxes, size = int(count * BOXES_PER_PICTURE), path.stat().st_size
    print(f"COCO JSON with masks: {count:,} pictures, {boxes:,} boxes, {size / 1e6:.0f} MB")
    for name, function, args, options in [
        ("detect, annotations", read_all, (path, count), {"pixels": False}),
        ("detect, checking pictures", read_all, (path, count), {"images": pictures}),
        ("pycocotools, loading", load_with_pycocotools, (path,), {}),
    ]:
        print(f"  {name:<26}{in_fresh_process(measured, function, *args, **options)}", flush=True)


def every_format(root, counts=(5_000, 50_000)):
    print(f"{'With pictures':<16}" + "".join(f"{count:>20,}" for count in counts))
    for count in counts:
        write_pictures(root / f"pictures{count}", count)
    for name, write in WRITERS.items():
        cells = []
        for count in counts:
            folder = root / f"{name}{count}"
            images = None if write is write_class_folders else root / f"pictures{count}"
            in_fresh_process(write, folder, count)
            cells.append(in_fresh_process(measured, read_all, folder, count, images=images))
        print(f"  {name:<14}" + "".join(f"{cell:>20}" for cell in cells), flush=True)


def every_metric(_, count=5_000, detections=100_000):
    stems, objects = zip(*scene(count), strict=True)
    boxes, labels = ([[item[part] for item in own] for own in objects] for part in (slice(1, 5), 0))
    truth = data.Samples.from_lists(NAMES, stems, None, [(SIDE, SIDE)] * count, boxes, labels)
    rng = np.random.default_rng(0)
    near = rng.integers(len(truth.boxes), size=detections)
    found = truth.boxes[near] + rng.normal(0, 5, (detections, 4))
    results = metrics.Results(truth.rows[near], found, rng.random(detections), truth.labels[near])
    print(f"Scoring {detections:,} detections on {count:,} pictures")
    for metric in ("voc07", "voc", "coco"):
        print(f"  {metric:<26}{in_fresh_process(measured, metrics.score, metric, truth, results)}")


if __name__ == "__main__":
    parts = {"coco": large_coco, "formats": every_format, "metrics": every_metric}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
