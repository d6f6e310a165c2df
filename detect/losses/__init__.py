"""Pure losses. Each takes one image's outputs and `Targets`; `jax.vmap` adds the batch."""

from detect.losses.aligned import aligned_loss
from detect.losses.classification import classification_loss
from detect.losses.entropy import cross_entropy, focal_loss, quality_focal_loss
from detect.losses.iou import iou_loss
from detect.losses.reduction import total
from detect.losses.sets import set_loss
from detect.losses.ssd import ssd_loss
from detect.losses.yolo9000 import yolo9000_loss
from detect.losses.yolov1 import yolov1_loss
from detect.losses.yolov2 import yolov2_loss
from detect.structures import Loss, Targets

__all__ = [
    "Loss",
    "Targets",
    "aligned_loss",
    "classification_loss",
    "cross_entropy",
    "focal_loss",
    "iou_loss",
    "quality_focal_loss",
    "set_loss",
    "ssd_loss",
    "total",
    "yolo9000_loss",
    "yolov1_loss",
    "yolov2_loss",
]
