"""A detector for your own photographs, in five minutes of any machine. It is the default.

detect train --data=FOLDER --workdir=runs/mine [--minutes=M]
"""

from ml_collections import ConfigDict

from detect.configs import base, component, group, nms


def get_config() -> ConfigDict:
    config = base.get_config()
    config.follow_init = True
    config.augment = component("detect.ops:crop_augment", image_size=None, num_images=None)
    config.model = component(
        "detect.models:anchor_free",
        image_size=None,
        stride=None,
        backbone=component("detect.nets:DetrResNet50"),
        resize=group(mode="letterbox", filter="smooth"),
        nms=nms(iou_threshold=0.6, max_detections=300),
    )
    config.loss = component("detect.losses:aligned_loss")
    config.optimizer = component(
        "detect.engine:adamw", learning_rate=2e-3, b2=0.99, weight_decay=0.05
    )
    config.schedule.warmup = 0.05
    config.train.minutes, config.train.steps = 5.0, None
    config.train.clip_norm, config.train.average_decay = 10.0, 0.99
    config.train.batch_size = config.train.repeats = config.train.crop_size = None
    config.train.eval_every = config.train.checkpoint_every = config.train.log_every = None
    config.train.freeze = None
    return config
