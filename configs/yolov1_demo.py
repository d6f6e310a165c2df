"""A small YOLOv1 that learns synthetic shapes from scratch, in a minute on a CPU."""

from ml_collections import ConfigDict

from detect.configs import yolov1_quick, yolov2_demo


def get_config() -> ConfigDict:
    config, quick = yolov2_demo.get_config(), yolov1_quick.get_config()
    quick.model.image_size, quick.model.backbone = config.model.image_size, config.model.backbone
    config.model, config.loss = quick.model, quick.loss
    config.model.head.convolutions, config.model.stride = ((64, 3),), 16
    config.model.nms.max_detections = 50
    return config
