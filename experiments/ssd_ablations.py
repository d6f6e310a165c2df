"""How much does SSD gain from its augmentation and its extra aspect ratios?

The published scores are the 11-point mAPs of Liu et al., 2016, which are nearest to AP50.
"""

from sizes import NO_ZOOM_OUT, SHRUNK

from detect.assemble.config import load_config
from detect.cli.experiment import main
from detect.sweeps import Variant

CONFIG = "ssd300_quick"
COMMON = {
    "loss.background_negatives": 0,  # As in the paper, a crop with no object teaches nothing.
    "eval.metric": "coco",  # A better prior gives a tighter box, which AP50 hardly sees.
}


def variants(args):
    small = COMMON | {key: value for key, value in SHRUNK[args.size].items() if key != "augment"}
    if side := small.get("model.image_size"):
        model = load_config(CONFIG)["model"]
        sizes, usual = model["priors"]["sizes"], model["image_size"]
        small["model.priors.sizes"] = [size * side / usual for size in sizes]
        small["optimizer"] = {"fn": "detect.engine:adamw", "learning_rate": 1e-3}
    paper = small | NO_ZOOM_OUT
    changes = {
        "With zooming out": (small, 0.772),
        "SSD": (paper, 0.743),
        "Flips only": (small | {"augment": {"fn": "detect.ops:flip_augment"}}, 0.655),
        "No ratios 3 and 1/3": (paper | {"model.priors.aspect_ratios": [(2,)] * 6}, 0.737),
        "Squares only": (paper | {"model.priors.aspect_ratios": [()] * 6}, 0.716),
    }
    return [Variant(name, CONFIG, *rest) for name, rest in changes.items()]


if __name__ == "__main__":
    main(__doc__, variants)
