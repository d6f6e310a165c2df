"""SSD300 with the priors of ssd-tf2: steps of image size / feature map size, and clipped corners.

It trains by Caffe's recipe for VOC.
"""

from ml_collections import ConfigDict

from detect.configs import component, ssd300_voc


def get_config() -> ConfigDict:
    config = ssd300_voc.get_config()
    config.model.priors = component("detect.ops:ssd_priors")
    return config
