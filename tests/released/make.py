"""Stores tiny runs and models as a release writes them, with what that release makes of them.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make.py EMPTY_FOLDER version1.tar.xz

Run it once for each released format, and never replace an archive.
"""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np

import detect
from detect.errors import Stopped

CLASSES = ("circle", "square")
STEPS = 4
SMALL = {
    "pretrained": "none",
    "model.image_size": 32,
    "model.backbone.fn": "detect.nets:small_darknet",
    "model.backbone.filters": (2, 4, 4, 4),
    "model.nms.max_detections": 5,
    "train.steps": STEPS,
    "train.batch_size": 4,
    "train.log_every": 1,
}
RUNS = {
    "ssd": ("demo", {"model.priors.sizes": (6, 12, 24), "train.eval_every": 2}),
    "yolov1": ("yolov1_demo", {"model.head.convolutions": ((4, 3),)}),
    # A config that is given a function itself stores the module that defines it.
    "yolov2": (
        "yolov2_demo",
        {"model.head.filters": 4, "loss.fn": "detect.losses.yolov2:yolov2_loss"},
    ),
    "yolo9000": ("yolo9000_demo", {"model.head.filters": 4, "data.label_sources": ["labels"]}),
    "classifier": ("darknet19_imagenet", {"model.stride": 16, "data.sources": ["labels"]}),
    "finetune": ("finetune", {"model.head.filters": 4}),
}
STOPPED = ("finetune", "yolov1")
DARKNET_CFG = """[net]
width=32
height=32
[convolutional]
filters=4
size=3
pad=1
activation=leaky
[maxpool]
size=8
stride=8
[convolutional]
filters=7
activation=linear
[region]
classes=2
num=1
anchors=1.5,1.5
softmax=1
"""


def write_data():
    """`photos` has YOLO labels, and `labels` a folder for each class."""
    rng = np.random.default_rng(0)
    for index, split in enumerate(["train"] * 8 + ["val"] * 2 + ["test"] * 2):
        label, (x, y), radius = index % 2, rng.integers(14, 26, 2).tolist(), 6 + index % 5
        image = cv2.resize(rng.integers(0, 150, (3, 3, 3), np.uint8), (48, 40))
        if label:
            cv2.rectangle(image, (x - radius, y - radius), (x + radius, y + radius), (255,) * 3, -1)
        else:
            cv2.circle(image, (x, y), radius, (255,) * 3, -1)
        for folder in (f"photos/{split}", f"labels/{split}/{CLASSES[label]}"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(f"{folder}/{index}.jpg", image)
        row = f"{label} {x / 48} {y / 40} {radius / 24} {radius / 20}\n"
        Path(f"photos/{split}/{index}.txt").write_text(row, "utf-8")
    Path("photos/classes.txt").write_text("\n".join(CLASSES), "utf-8")


def stop_after_first_step(record):
    if record.getMessage().startswith("step 1 of"):
        signal.raise_signal(signal.SIGTERM)
    return True


def make_run(name):
    """Trains a run, and returns its command with the losses that follow when it goes on."""
    config, changes = RUNS[name]
    overrides = SMALL | {"data.sources": ["photos"]} | changes
    logger = logging.getLogger("detect")
    if name in STOPPED:
        logger.addFilter(stop_after_first_step)
    try:
        detect.train(config, workdir=name, overrides=overrides)
    except Stopped:
        logger.removeFilter(stop_after_first_step)
    steps = STEPS if name in STOPPED else STEPS + 2
    copy = shutil.copytree(name, Path("resumed"))
    detect.train(config, workdir=copy, overrides=overrides | {"train.steps": steps})
    losses = [json.loads(x)["loss"] for x in (copy / "metrics.jsonl").read_bytes().splitlines()]
    shutil.rmtree(copy)
    for events in Path(name).glob("events.*"):  # Its name ends in the host's.
        events.rename(events.with_name("events.out.tfevents.0"))
    return {"config": config, "overrides": overrides, "losses": losses}


def make_imported_model():
    cfg, weights = Path("tiny.cfg"), Path("tiny.weights")
    cfg.write_text(DARKNET_CFG, "utf-8")
    values = np.random.default_rng(0).normal(0, 0.3, 4 + 4 * 27 + 7 + 7 * 4).astype("<f4")
    weights.write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.tobytes())
    command = [sys.executable, "-m", "detect", "import", str(weights), "--out=imported"]
    subprocess.run(command, check=True)


def best_records(model):
    """The three best detections in each training image."""
    images = sorted(Path("photos/train").glob("*.jpg"))
    return [x for one in detect.load(model)(images, threshold=0.0) for x in one.records()[:3]]


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    archive = Path(sys.argv[2]).resolve()
    os.chdir(sys.argv[1])
    write_data()
    make_imported_model()
    expected = {"imported": {}} | {name: make_run(name) for name in RUNS}
    for name, facts in expected.items():
        facts["records"] = best_records(name)
    Path("expected.json").write_text(json.dumps(expected, indent=1), "utf-8")
    with tarfile.open(archive, "x:xz") as file:
        for path in sorted(Path().iterdir()):
            file.add(path, filter=without_owner)
