"""Which of the ideas that came after the papers help a YOLOv2 most?

The first four variants each add to the one before, and the rest start from the fourth. All are
scored on images held out of the training split, and none looks at the test split.
"""

from sizes import NO_ZOOM_OUT, SHRUNK

from detect.cli.experiment import main
from detect.sweeps import Variant


def variants(args):
    start = SHRUNK[args.size] | {"data.val_split": "holdout", "data.test_split": "none"}
    head = {"fn": "detect.nets:pyramid_head", "filters": 256, "depth": 1}
    fine = start | {"model.head": head, "model.stride": 16, "model.anchors": 3}
    iou = fine | {"loss": {"fn": "detect.losses:iou_loss"}}
    several = iou | {"model.centres": "anchor"}
    tiny = {"width": 64, "taps": (1,)} if args.size == "quick" else {}
    transformer = several | {"model.backbone": {"fn": "detect.nets:DINOv2", **tiny}}
    frozen = transformer | {"train.freeze": ["backbone"]}
    nearest = {"fn": "detect.ops:match_nearest"}
    changes = {
        "yolov2_quick": start,
        "Finer grid": fine,
        "IoU loss": iou | {"loss.matcher": nearest | {"count": 1}},
        "Five anchors per object": several,
        "Nine anchors per object": several | {"loss.matcher": nearest | {"count": 9}},
        "Deeper head": several | {"model.head.depth": 3},
        "EMA": several | {"train.average_decay": 0.999},
        "No zoom out": several | NO_ZOOM_OUT,
        "Slower backbone": several | {"train.backbone_rate": 0.3},
        "ResNet-50": several | {"model.backbone.fn": "detect.nets:ResNet50"},
        "DINOv2, frozen": frozen,
        "DINOv2, frozen, with context": frozen | {"model.head.context": 9},
        "DINOv2": transformer | {"train.freeze": ["backbone/stem*", "backbone/block[1-6]"]},
    }
    return [Variant(name, "yolov2_quick", overrides) for name, overrides in changes.items()]


if __name__ == "__main__":
    main(__doc__, variants)
