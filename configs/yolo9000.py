"""YOLO9000 as in darknet's yolo9000.cfg: boxes from one data set, labels from another, one tree.

    detect train --config=yolo9000 --data=coco --label-data=imagenet --tree=9k.tree \\
        --config.data.map=coco9k.map --init=darknet19_448.conv.23 --workdir=RUN
"""

from ml_collections import ConfigDict

from detect.configs import component, yolov2_voc, yolov2_voc_darknet


def get_config() -> ConfigDict:
    config = yolov2_voc_darknet.get_config()
    config.data.train_split = config.eval.metric = None
    config.data.label_share = 0.8  # The paper oversamples COCO to one image in five.
    config.augment.jitter = 0.2
    config.augment.saturation = config.augment.exposure = 4 / 3
    config.model = component(
        "detect.models:yolo9000",
        image_size=544,
        backbone=config.model.backbone,
        anchors=yolov2_voc.in_pixels((0.77871, 1.14074), (3.00525, 4.31277), (9.22725, 9.61974)),
        objectness_bias=0.0,
        resize=config.model.resize,
        nms=config.model.nms,
    )
    config.loss = component("detect.losses:yolo9000_loss", box_loss=config.loss)
    config.train.steps, config.train.multi_scale = 500_200, (320 / 544, 608 / 544)
    config.schedule = yolov2_voc_darknet.burn_in_and_drop(500_200, 400_000, 450_000)
    return config
