"""A small YOLO9000 that learns three synthetic shapes from boxes, and three from labels alone."""

from ml_collections import ConfigDict

from detect.configs import yolo9000_quick, yolov2_demo


def get_config() -> ConfigDict:
    config = yolo9000_quick.to_yolo9000(yolov2_demo.get_config())
    config.data.sources, config.data.label_sources = ("drawn:some-shapes",), ("drawn:labels",)
    config.data.tree = "drawn:tree"
    # Labels train the features that boxes use. At equal weights a class's boxes can degrade.
    config.loss.label_weight, config.loss.box_loss.coord_weight = 0.4, 6.0
    config.train.steps, config.train.batch_size, config.train.eval_every = 1500, 24, 500
    return config
