"""A detector for your own photographs, on any machine. Input size and steps depend on the data.

detect train --config=finetune --data=FOLDER --workdir=runs/mine
"""

from ml_collections import ConfigDict

from detect.configs import component, yolov2_quick


def get_config() -> ConfigDict:
    config = yolov2_quick.get_config()
    config.follow_init = True
    config.augment = component("detect.ops:darknet_augment", hue=0.03, saturation=1.3, exposure=1.3)
    config.model.head = component("detect.nets:pyramid_head", filters=128, finest=None)
    config.model.anchors, config.model.centres = 3, "anchor"
    config.model.nms.max_detections = 300
    config.loss = component("detect.losses:iou_loss")
    config.optimizer.learning_rate = 2e-3
    config.train.average_decay = 0.99
    config.model.image_size = config.model.stride = None
    config.train.batch_size = config.train.steps = None
    config.train.eval_every = config.train.checkpoint_every = config.train.log_every = None
    config.train.freeze = None
    return config
