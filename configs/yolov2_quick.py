"""YOLOv2's head on a pretrained ResNet-18, on your own data, in two minutes of one GPU."""

from ml_collections import ConfigDict

from detect.configs import base, component, group, nms


def get_config() -> ConfigDict:
    config = base.get_config()
    config.augment.filters = ("smooth",)
    config.model = component(
        "detect.models:yolov2",
        image_size=416,
        backbone=component("detect.nets:ResNet18"),
        head=component("detect.nets:yolov2_head", filters=512, depth=0, passthrough="darknet"),
        anchors=5,
        resize=group(mode="stretch", filter="smooth"),
        nms=nms(max_detections=200),
    )
    config.loss = component("detect.losses:yolov2_loss", prior_images=0)
    config.optimizer = component("detect.engine:adamw", learning_rate=1e-3, weight_decay=0.05)
    config.train.steps = 8000
    config.train.clip_norm = 10.0
    config.train.eval_every = config.train.checkpoint_every = 4000
    config.train.log_every = 400
    return config
