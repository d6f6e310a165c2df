"""YOLO9000 on a pretrained ResNet-18, for your own tree and labels, in minutes of one GPU."""

from ml_collections import ConfigDict

from detect.configs import component, yolov2_quick


def on_a_tree(config: ConfigDict) -> ConfigDict:
    """A YOLOv2 config as a YOLO9000."""
    config.model.fn = "detect.models:yolo9000"
    config.loss = component(
        "detect.losses:yolo9000_loss", box_loss=config.loss, choose_by_parent=True
    )
    return config


def get_config() -> ConfigDict:
    config = on_a_tree(yolov2_quick.get_config())
    # SSD's crops go by the boxes, and could cut the object out of an image that has none.
    config.augment.min_ious, config.augment.expand = (0.3, 0.5, 0.7), 2.0
    config.data.label_share = 0.25
    return config
