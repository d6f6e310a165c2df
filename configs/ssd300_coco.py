"""SSD300 by Caffe's recipe for COCO (published: AP 0.251 on test-dev2015)."""

from ml_collections import ConfigDict

from detect.configs import ssd300_voc


def get_config() -> ConfigDict:
    config = ssd300_voc.get_config()
    config.data.train_split = None  # train2017 is the paper's trainval35k.
    config.model.priors.sizes = (21, 45, 99, 153, 207, 261, 315)
    config.schedule.boundaries = (280 / 400, 360 / 400)
    config.train.steps = 400_000
    config.eval.metric = "coco"
    return config
