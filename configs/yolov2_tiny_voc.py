"""Tiny YOLOv2, as in darknet's yolov2-tiny-voc.cfg."""

from ml_collections import ConfigDict

from detect.configs import component, yolov2_voc


def get_config() -> ConfigDict:
    config = yolov2_voc.get_config()
    config.augment.letterbox = True
    config.model.backbone = component("detect.nets:tiny_darknet")
    config.model.head = component("detect.nets:yolov2_head", depth=0, passthrough="none")
    config.model.resize.mode = "letterbox"
    config.loss.favour_small = True
    config.train.steps = 40_200
    config.schedule.boundaries = (20_000 / 40_200, 30_000 / 40_200)
    return config
