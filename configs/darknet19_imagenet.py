"""Darknet-19 as a classifier at 224, by the paper's recipe (published: 0.729 top-1 on ImageNet).

The data is a folder of images for each class. With --tree, it is the hierarchical classifier.
"""

from ml_collections import ConfigDict

from detect.configs import base, component, group, nms

EPOCH = 1_281_167 / 128
"""Steps per epoch of ImageNet."""


def get_config() -> ConfigDict:
    config = base.get_config()
    config.pretrained = "none"
    config.augment = component("detect.ops:classifier_augment")
    config.model = component(
        "detect.models:classifier",
        image_size=224,
        backbone=component("detect.nets:darknet19"),
        resize=group(mode="crop", filter="smooth"),
        nms=nms(score_threshold=0.0, max_detections=5),
    )
    config.loss = component("detect.losses:classification_loss")
    config.optimizer.learning_rate = 0.1
    config.train.steps, config.train.batch_size = round(160 * EPOCH), 128
    config.train.eval_every = config.train.checkpoint_every = 10_000
    config.schedule = component("detect.engine:polynomial", warmup=1000 / config.train.steps)
    config.data.canvas = 640  # The short side is scaled to as much as 448.
    return config
