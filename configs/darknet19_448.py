"""Ten more epochs of darknet19_imagenet at 448, from its run as --init (published: 0.765 top-1)."""

from ml_collections import ConfigDict

from detect.configs import darknet19_imagenet


def get_config() -> ConfigDict:
    config = darknet19_imagenet.get_config()
    config.pretrained = "auto"
    config.augment.scales = (1.0, 512 / 448)
    config.model.image_size = 448
    config.optimizer.learning_rate, config.schedule.warmup = 1e-3, 0.0
    config.train.init_rate = 1.0
    config.train.steps = round(10 * darknet19_imagenet.EPOCH)
    config.data.canvas = None
    return config
