"""One builder for each family. A config or a stored model names one as `detect.models:NAME`."""

from detect.models.anchor_free import anchor_free
from detect.models.classifier import classifier
from detect.models.family import Family
from detect.models.owlvit import owlvit
from detect.models.spec import build
from detect.models.ssd import ssd
from detect.models.yolo9000 import yolo9000
from detect.models.yolov1 import yolov1
from detect.models.yolov2 import yolov2

__all__ = [
    "Family",
    "anchor_free",
    "build",
    "classifier",
    "owlvit",
    "ssd",
    "yolo9000",
    "yolov1",
    "yolov2",
]
