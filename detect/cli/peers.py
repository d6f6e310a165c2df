"""The options of ultralytics and darknet, each with what to write in its place."""

import re
from collections.abc import Sequence
from pathlib import Path

IN_TRAINING = {
    "imgsz": "--config.model.image_size=N",
    "model": "--init=MODEL, or --config=NAME",
    "batch": "--config.train.batch_size=N",
    "lr0": "--config.optimizer.learning_rate=RATE",
    "patience": "--config.train.patience=N",
    "freeze": "--config.train.freeze=backbone",
    "seed": "--config.seed=N",
    "time": "--minutes=M",
    "project": "--workdir=DIR",
    "resume": "--workdir=RUN alone, which resumes it",
    "classes": "--config.data.classes=A,B",
}
ELSEWHERE = {
    "imgsz": "--image-size=N",
    "model": "the model as the first argument",
    "project": "--out=DIR",
    "source": "the images after the model",
    "save": "--out=DIR",
    "save-txt": "--out=DIR --format=yolo",
    "save-json": "--save-detections=FILE.json",
    "plots": "--report=FILE.html",
    "half": "--precision=float16",
    "int8": "--precision=int8",
}
ANYWHERE = {
    "conf": "--threshold=T, in `detect predict`",
    "iou": "--config.model.nms.iou_threshold=T, in `detect train`",
    "max-det": "--config.model.nms.max_detections=N, in `detect train`",
    "device": "nothing: every device is used, and CUDA_VISIBLE_DEVICES chooses GPUs",
    "workers": "nothing: every core is used",
}
SYNONYMS = {"img": "imgsz", "img-size": "imgsz", "weights": "model", "name": "project"}
SYNONYMS |= {"conf-thres": "conf", "thresh": "conf", "iou-thres": "iou", "batch-size": "batch"}
SAME = ("data", "epochs", "format", "split", "classes")
"""These are ours too, with dashes."""


def advice(command: str, words: Sequence[str]) -> str | None:
    """Returns a sentence on the first of a command's words that is a peer's option, if one is."""
    ours = ANYWHERE | (IN_TRAINING if command == "train" else ELSEWHERE)
    for word in words:
        match = re.match(r"(-*)([\w-]+)(=|$)", word)
        if not match or not (match[1] or match[3]) or Path(word).exists():
            continue
        name = match[2].replace("_", "-")
        if instead := ours.get(SYNONYMS.get(name, name)):
            return f"there is no option {match[1]}{match[2]}. In its place, write {instead}."
        if name in SAME and not match[1]:
            return f"options have dashes: --{word}"
    return None
