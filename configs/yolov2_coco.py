"""YOLOv2 by the paper's recipe for COCO (published: AP 0.216 on test-dev2015)."""

from ml_collections import ConfigDict

from detect.configs import yolov2_voc


def get_config() -> ConfigDict:
    config = yolov2_voc.get_config()
    config.data.train_split = None  # train2017 is the paper's trainval35k.
    config.model.anchors = yolov2_voc.in_pixels(
        (0.57273, 0.677385),
        (1.87446, 2.06253),
        (3.33843, 5.47434),
        (7.88282, 3.52778),
        (9.77052, 9.16828),
    )
    config.train.steps = round(160 * 118_287 / 64)
    config.schedule.warmup = 100 / config.train.steps
    config.eval.metric = "coco"
    return config
