"""Tiny YOLOv1, the network of darknet's yolov1-tiny.cfg, by the recipe of yolov1.cfg."""

from ml_collections import ConfigDict

from detect.configs import component, yolov1_voc_darknet


def get_config() -> ConfigDict:
    config = yolov1_voc_darknet.get_config()
    config.model.backbone = component("detect.nets:tiny_darknet", last_stride=2)
    config.model.head = component(
        "detect.nets:yolov1_head",
        convolutions=((256, 3),),
        batch_norm=True,
        dense_units=(),
        dropout_rate=0.0,
    )
    config.model.boxes, config.model.stride = 2, 64
    return config
