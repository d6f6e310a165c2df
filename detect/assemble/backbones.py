"""How each pretrained backbone is best fine-tuned, for the choices that a config leaves open."""

from collections.abc import Mapping
from typing import NamedTuple

from detect.settings import Config


class Care(NamedTuple):
    """What suits one backbone.

    Attributes:
        rate: The factor on its learning rate.
        cost: The factor by which it sees fewer pixels than a ResNet does, to end as soon.
        frozen: The layers that stay as they are, by whether there is an accelerator.
    """

    rate: float = 1.0
    cost: float = 1.0
    frozen: Mapping[bool, list[str]] = {False: [], True: []}


# The largest maps cost a CPU most, and need to change least.
RESNET = Care(frozen={False: ["backbone/stem*", "backbone/stage1_*"], True: []})
# A higher rate does it more harm than good. Training half of it doubles a step's cost.
DINOV2 = Care(0.015, 2.4, {False: ["backbone"], True: ["backbone/stem*", "backbone/block[1-6]"]})

KNOWN = {
    "detect.nets:DINOv2": DINOV2,
    "detect.nets:ResNet18": RESNET,
    "detect.nets:ResNet50": RESNET,
}


def care(config: Config) -> Care:
    """What suits this config's backbone. One that starts from nothing trains whole."""
    known = KNOWN.get(config["model"].get("backbone", {}).get("fn"), Care())
    return known if config["init"] or config["pretrained"] != "none" else Care(cost=known.cost)
