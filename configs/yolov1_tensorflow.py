"""YOLOv1 as in yolo_tensorflow: its three dense layers, its loss and its recipe."""

from ml_collections import ConfigDict

from detect.configs import component, nms, yolov1_voc


def get_config() -> ConfigDict:
    config = yolov1_voc.get_config()
    config.data.difficult = True
    config.augment = component("detect.ops:flip_augment")
    config.model.backbone.signed_input = True
    config.model.backbone.init_std = config.model.init_std = 0.01
    config.model.head.dense_units = (512, 4096)
    config.model.resize.filter = "linear"
    config.model.nms = nms(
        iou_threshold=0.5, score_threshold=0.2, across_classes=True, max_detections=98
    )
    config.loss = component(
        "detect.losses:yolov1_loss",
        noobject_weight=1.0,
        class_weight=2.0,
        share_ties=True,
        iou_gradient=True,
    )
    config.optimizer = component("detect.engine:sgd", learning_rate=1e-4, momentum=0.0)
    config.schedule = component("detect.engine:piecewise")  # It ends before its first drop.
    config.train.steps, config.train.batch_size = 15_000, 45
    return config
