"""YOLOv2 as in darknet's later yolov2-voc.cfg: a 64-channel passthrough, reorg and letterboxing."""

from ml_collections import ConfigDict

from detect.configs import component, yolov2_voc


def burn_in_and_drop(steps: int, *drops: int) -> ConfigDict:
    """Returns darknet's schedule: 1,000 warm-up steps, and the learning rate / 10 at each drop."""
    return component(
        "detect.engine:piecewise",
        boundaries=tuple(drop / steps for drop in drops),
        factors=(0.1,) * len(drops),
        warmup=1000 / steps,
        warmup_power=4.0,
    )


def get_config() -> ConfigDict:
    config = yolov2_voc.get_config()
    config.augment.letterbox, config.augment.jitter = True, 0.3
    config.model.head.passthrough = config.model.head.order = "darknet"
    config.model.anchors = yolov2_voc.in_pixels(
        (1.3221, 1.73145),
        (3.19275, 4.00944),
        (5.05587, 8.09892),
        (9.47112, 4.84053),
        (11.2364, 10.0071),
    )
    config.model.resize.mode = "letterbox"
    config.loss.favour_small = True
    config.train.steps = 80_200
    config.schedule = burn_in_and_drop(80_200, 40_000, 60_000)
    return config
