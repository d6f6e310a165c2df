"""A small SSD that learns synthetic shapes from scratch, in a minute on a CPU."""

from ml_collections import ConfigDict

from detect.configs import base, component


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.sources = ("drawn:shapes",)
    config.pretrained = "none"
    config.augment = component(
        "detect.ops:ssd_augment", expand=1.3, min_ious=(), hue=0.5, filters=("smooth",)
    )
    config.model.image_size = 96
    config.model.backbone = component("detect.nets:small_darknet", filters=(16, 32, 48, 64))
    config.model.extras = ()
    config.model.l2_norm = False
    config.model.priors.sizes = (16, 30, 55)
    config.model.priors.aspect_ratios = ((), ())
    config.model.priors.clip = "none"
    config.model.nms.max_detections = 50
    config.optimizer = component("detect.engine:adamw", learning_rate=0.005)
    config.train.steps = 1000
    config.train.batch_size = 16
    config.train.eval_every = 500
    return config
