"""`finetune` for deployment: a smaller backbone and head, at a lower resolution.

detect train --config=finetune_small --data=FOLDER --workdir=runs/small
"""

from ml_collections import ConfigDict

from detect.configs import component, finetune


def get_config() -> ConfigDict:
    config = finetune.get_config()
    config.data.resolution = 0.75
    config.model.backbone = component("detect.nets:ResNet18")
    config.model.filters = 64
    return config
