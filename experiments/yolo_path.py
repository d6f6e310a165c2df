"""How much does each step from YOLOv1 to YOLOv2 gain? (Redmon and Farhadi, 2017, table 2)

Each variant adds to the one before. All start from one pretrained backbone, so batch norm is added
to the head alone, and the paper's two changes of classifier are left out. Its last step, a larger
test size, needs no training: see yolo_sizes.py.
"""

import math

from sizes import SHRUNK

from detect.cli.experiment import main
from detect.sweeps import Variant


def picked_anchors(side):
    """Returns three scales of three aspect ratios, as in region proposal networks."""
    return [
        (share * side * math.sqrt(ratio), share * side / math.sqrt(ratio))
        for share in (0.2, 0.4, 0.8)
        for ratio in (0.5, 1, 2)
    ]


def variants(args):
    # The two shipped configs differ in their numbers of steps, and these runs must not.
    small = {"train.steps": 6000} | SHRUNK[args.size]
    side = small.get("model.image_size", 416)
    # YOLOv1's grid has a stride of 64, so its input is the next multiple: 448 for 416.
    v1 = small | {"model.image_size": 64 * math.ceil(side / 64)}
    clusters = small | {"model.head.passthrough": "none"}
    picked = clusters | {"model.anchors": picked_anchors(side), "model.centres": "anchor"}
    multi_scale = small | {"train.multi_scale": (320 / 416, 608 / 416)}
    return [
        Variant("YOLOv1", "yolov1_quick", v1 | {"model.head.batch_norm": False}, 0.634),
        Variant("Batch norm", "yolov1_quick", v1, 0.658),
        Variant("Picked anchors", "yolov2_quick", picked, 0.692),
        Variant("Clusters, sigmoid centres", "yolov2_quick", clusters, 0.744),
        Variant("Passthrough", "yolov2_quick", small, 0.754),
        Variant("Multi-scale", "yolov2_quick", multi_scale, 0.768),
    ]


if __name__ == "__main__":
    main(__doc__, variants)
