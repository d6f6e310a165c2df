"""YOLO9000 on a pretrained ResNet-18, for your own tree and labels, in minutes of one GPU."""

from ml_collections import ConfigDict

from detect.configs import component, yolov2_quick


def to_yolo9000(config: ConfigDict) -> ConfigDict:
    """Converts a YOLOv2 config to a YOLO9000 one."""
    config.model.fn = "detect.models:yolo9000"
    config.loss = component(
        "detect.losses:yolo9000_loss", box_loss=config.loss, choose_by_parent=True
    )
    return config


def get_config() -> ConfigDict:
    config = to_yolo9000(yolov2_quick.get_config())
    # SSD's crops depend on the boxes, and could cut the object out of an image that has none.
    config.augment.min_ious, config.augment.expand = (0.3, 0.5, 0.7), 2.0
    config.data.label_share = 0.25
    return config
