"""YOLOv1's first 20 convolutions as a classifier at 224, by the recipe of Darknet-19."""

from ml_collections import ConfigDict

from detect.configs import component, darknet19_imagenet


def get_config() -> ConfigDict:
    config = darknet19_imagenet.get_config()
    config.model.backbone = component("detect.nets:extraction")
    return config
