"""YOLOv1 as in darknet's yolov1.cfg: batch norm, a locally connected layer, 3 boxes per cell."""

from ml_collections import ConfigDict

from detect.configs import component, yolov1_voc


def get_config() -> ConfigDict:
    config = yolov1_voc.get_config()
    config.augment.hue = 0.1
    config.model.backbone.batch_norm = True
    config.model.head = component(
        "detect.nets:yolov1_head", batch_norm=True, local_filters=256, dense_units=()
    )
    config.model.boxes = 3
    config.loss = component(
        "detect.losses:yolov1_loss",
        coord_weight=2.5,
        object_weight=0.5,
        noobject_weight=0.25,
        class_weight=0.5,
    )
    config.optimizer.learning_rate, config.optimizer.weight_decay = 5e-4, 5e-4
    config.train.steps = 40_000
    config.schedule = component(
        "detect.engine:piecewise",
        boundaries=tuple(step / 40_000 for step in (200, 400, 600, 20_000, 30_000)),
        factors=(2.5, 2.0, 2.0, 0.1, 0.1),
    )
    return config
