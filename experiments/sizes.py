"""How the experiments shrink for `--size`. The full size is the shipped config's, for one GPU."""

from detect.sweeps import Variant

ONE_EVALUATION = {"train.eval_every": 10**6, "train.checkpoint_every": 1000}

NO_ZOOM_OUT = {"augment": {"fn": "detect.ops:ssd_augment", "expand": 1.0, "filters": ("smooth",)}}

SHRUNK = {
    "full": ONE_EVALUATION,
    # Two minutes of two cores for each run, which sees each of 4,000 images less than twice.
    "cpu": ONE_EVALUATION
    | {
        "model.backbone.fn": "detect.nets:ResNet18",
        "model.image_size": 160,
        "train.freeze": ("backbone/stem*", "backbone/stage[12]_*"),
        "train.steps": 400,
        "train.batch_size": 16,
        "train.log_every": 50,
    },
    # Seconds for each run. It shows that the script works, and its scores mean nothing.
    "quick": ONE_EVALUATION
    | {
        "pretrained": "none",
        "model.backbone": {"fn": "detect.nets:small_darknet", "filters": (4,) * 5, "repeats": 0},
        "model.image_size": 64,
        "augment": {"fn": "detect.ops:flip_augment"},  # The quickest to compile.
        "train.steps": 2,
        "train.batch_size": 4,
    },
}


def published_run(args, config, score, init=None):
    """Returns a variant of a shipped config: unchanged or, for the size "quick", shrunk."""
    if args.size == "full":
        return Variant(config, config, {"init": init} if init else {}, score)
    headless = {"model.head": (), "train.multi_scale": ()} if "yolo" in config else {}
    return Variant(config, config, SHRUNK["quick"] | headless, score)
