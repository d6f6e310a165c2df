"""A small YOLOv2 that learns synthetic shapes from scratch, in a minute on a CPU."""

from ml_collections import ConfigDict

from detect.configs import component, demo, nms


def get_config() -> ConfigDict:
    config = demo.get_config()
    config.augment = component("detect.ops:darknet_augment", jitter=0.1, hue=0.5)
    config.model = component(
        "detect.models:yolov2",
        image_size=96,
        backbone=config.model.backbone,
        head=component("detect.nets:yolov2_head", filters=64, depth=0, fine_stride=8),
        anchors=3,
        stride=16,
        resize=config.model.resize,
        nms=nms(max_detections=50),
    )
    config.loss = component("detect.losses:yolov2_loss", prior_images=0)
    return config
