"""SSD300 by Caffe's recipe for VOC 2007 and 2012 (published: 0.772 on the 2007 test split).

detect train --config=ssd300_voc --data=VOCdevkit --workdir=runs/ssd300
"""

from ml_collections import ConfigDict

from detect.configs import base, component


def caffe_priors() -> ConfigDict:
    return component("detect.ops:ssd_priors", steps=(8, 16, 32, 64, 100, 300), clip="none")


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.train_split = "train+val"
    config.model.priors = caffe_priors()
    config.loss.background_negatives = 0
    config.optimizer.bias_rate = 2.0
    config.schedule = component(
        "detect.engine:piecewise", boundaries=(80 / 120, 100 / 120), factors=(0.1, 0.1)
    )
    config.train.steps = 120_000
    config.train.eval_every = config.train.checkpoint_every = 10_000
    config.eval.metric = "voc07"
    return config
