"""The most accurate recipe here on everyday photographs, sized for five minutes of one large GPU.

detect train --config=finetune_best --data=FOLDER --workdir=runs/best
"""

from ml_collections import ConfigDict

from detect.configs import component, finetune, yolov2_quick


def get_config() -> ConfigDict:
    config = finetune.get_config()
    config.augment = yolov2_quick.get_config().augment
    config.augment.expand = 2.0
    config.model.backbone = component("detect.nets:DINOv2")
    config.model.head.filters, config.model.head.context = 256, 9
    config.optimizer.learning_rate = 1e-3
    config.train.average_decay = 0.999
    return config
