"""The backbones that are tables of darknet's layers."""

from collections.abc import Sequence

from detect.nets.darknet import Darknet
from detect.nets.tables import conv


def small_darknet(filters: Sequence[int] = (16, 32, 64, 128), repeats: int = 1) -> Darknet:
    """A network that a CPU can train from nothing in a minute.

    Each of `filters` makes a stage that halves the map. From stride 8 on, `repeats` more 3 x 3
    convolutions follow in each.
    """
    layers = [conv(filters[0], 3, stride=2)]
    for stage, width in enumerate(filters[1:], 2):
        layers += [conv(width, 3, stride=2)] + [conv(width, 3)] * repeats * (stage >= 3)
    return Darknet(layers, mean=(127.5,) * 3, std=(64.0,) * 3)
