"""SSD512 by Caffe's recipe for VOC 2007 and 2012 (published: 0.798 on the 2007 test split)."""

from ml_collections import ConfigDict

from detect.configs import ssd300_voc
from detect.nets.ssd import SSD512_EXTRAS


def get_config() -> ConfigDict:
    config = ssd300_voc.get_config()
    config.model.image_size = 512
    config.model.extras = SSD512_EXTRAS
    priors = config.model.priors
    priors.sizes = (35, 76, 153, 230, 307, 384, 460, 537)  # Caffe truncates 35.84 and so on.
    priors.aspect_ratios = ((2,), (2, 3), (2, 3), (2, 3), (2, 3), (2,), (2,))
    priors.steps, priors.steps_at = (8, 16, 32, 64, 128, 256, 512), 512
    return config
