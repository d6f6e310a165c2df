"""YOLOv1 by the paper's recipe for VOC 2007 and 2012 (published: 0.634).

    detect train --config=yolov1_voc --data=VOCdevkit --init=CLASSIFIER --workdir=RUN

The paper's network has no batch norm, so its classifier is extraction_imagenet with
--config.model.backbone.batch_norm=False.
"""

from ml_collections import ConfigDict

from detect.configs import component, group, nms, yolov2_voc


def get_config() -> ConfigDict:
    config = yolov2_voc.get_config()
    config.augment.hue, config.augment.smallest_side = 0.0, 0.005
    config.model = component(
        "detect.models:yolov1",
        image_size=448,
        backbone=component("detect.nets:extraction", batch_norm=False),
        head=component("detect.nets:yolov1_head"),
        resize=group(mode="stretch", filter="smooth"),
        nms=nms(iou_threshold=0.5, score_threshold=0.001),
    )
    config.loss = component("detect.losses:yolov1_loss")
    # The paper's learning rate of 0.01 is for darknet, which differentiates half the paper's loss.
    config.optimizer.learning_rate, config.optimizer.weight_decay = 0.01 / 2, 2 * 5e-4
    config.schedule = component(
        "detect.engine:piecewise",
        boundaries=(77 / 137, 107 / 137),
        factors=(0.1, 0.1),
        warmup=2 / 137,
        warmup_start=0.1,
    )
    config.train.steps = round(137 * yolov2_voc.EPOCH)
    config.train.multi_scale = ()
    return config
