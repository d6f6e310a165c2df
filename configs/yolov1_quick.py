"""YOLOv1's grid and loss on a pretrained ResNet-18, on your own data, in minutes of one GPU."""

from ml_collections import ConfigDict

from detect.configs import component, nms, yolov2_quick
from detect.models.darknet_model import CONV_OUTPUT


def get_config() -> ConfigDict:
    config = yolov2_quick.get_config()
    config.model = component(
        "detect.models:yolov1",
        image_size=448,
        backbone=config.model.backbone,
        head=component(
            "detect.nets:yolov1_head",
            convolutions=((512, 3), (512, 3, 2), (512, 3)),
            batch_norm=True,
            dense_units=(),
            dropout_rate=0.0,
        ),
        output=CONV_OUTPUT,  # A dense layer learns each cell separately, and needs more data.
        resize=config.model.resize,
        nms=nms(iou_threshold=0.5, score_threshold=0.001, max_detections=200),
    )
    config.loss = component("detect.losses:yolov1_loss")
    config.train.steps = 6000
    return config
