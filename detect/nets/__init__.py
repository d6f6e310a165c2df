"""The Flax modules. A config or a stored model names a backbone as `detect.nets:NAME`."""

from detect.nets.darknet import Darknet, DarknetHead
from detect.nets.darknets import small_darknet
from detect.nets.network import Network
from detect.nets.ssd import SSDHead
from detect.nets.vgg import VGG16

__all__ = ["VGG16", "Darknet", "DarknetHead", "Network", "SSDHead", "small_darknet"]
