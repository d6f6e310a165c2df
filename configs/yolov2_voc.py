"""YOLOv2 by the paper's recipe for VOC 2007 and 2012 (published: 0.768 at 416, 0.786 at 544).

    detect train --config=yolov2_voc --data=VOCdevkit --init=darknet19_448.conv.23 --workdir=RUN

Each step of the paper's path from YOLOv1 is a key; docs/models.md lists them.
"""

from ml_collections import ConfigDict

from detect.configs import base, component, group, nms

EPOCH = 16_551 / 64
"""Steps per epoch of VOC 2007 and 2012."""


def in_pixels(*cells: tuple[float, float]) -> tuple[tuple[float, float], ...]:
    """Converts darknet's anchors, which are in cells of 32 pixels, to pixels."""
    return tuple((32 * width, 32 * height) for width, height in cells)


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.train_split = "train+val"
    config.data.difficult = config.data.background = False
    config.augment = component("detect.ops:darknet_augment")
    config.model = component(
        "detect.models:yolov2",
        image_size=416,
        backbone=component("detect.nets:darknet19"),
        head=component("detect.nets:yolov2_head"),
        anchors=in_pixels((1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52)),
        objectness_bias=0.0,
        resize=group(mode="stretch", filter="smooth"),
        nms=nms(),
    )
    config.loss = component("detect.losses:yolov2_loss", favour_small=False)
    config.train.batch_size = 64
    config.train.steps = round(160 * EPOCH)
    config.train.multi_scale = (320 / 416, 608 / 416)
    config.train.eval_every = config.train.checkpoint_every = 5000
    config.schedule = component(
        "detect.engine:piecewise",
        boundaries=(60 / 160, 90 / 160),
        factors=(0.1, 0.1),
        warmup=100 / config.train.steps,
        warmup_start=0.1,
    )
    config.eval.metric = "voc07"
    return config
