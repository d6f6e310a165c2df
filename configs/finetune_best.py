"""`finetune` with a second backbone, for half an hour, where accuracy matters most.

detect train --config=finetune_best --data=FOLDER --workdir=runs/best
"""

from ml_collections import ConfigDict

from detect.configs import component, finetune


def get_config() -> ConfigDict:
    config = finetune.get_config()
    config.model.backbone = component("detect.nets:DetrDINOv2")
    config.train.minutes = 30.0
    return config
