"""SSD300 on your own data, in about two minutes of one GPU."""

from ml_collections import ConfigDict

from detect.configs import base, ssd300_voc


def get_config() -> ConfigDict:
    config = base.get_config()
    config.augment.filters = ("smooth",)
    config.model.priors = ssd300_voc.caffe_priors()
    config.optimizer.learning_rate = 0.004
    config.optimizer.nesterov = True
    config.train.clip_norm = 10.0
    config.train.checkpoint_every = 2000
    return config
