"""The Flax modules. A config or a saved model names a backbone as `detect.nets:NAME`."""

from detect.nets.convnext import ConvNeXt
from detect.nets.darknet import Darknet, DarknetHead
from detect.nets.darknet_zoo import (
    darknet19,
    extraction,
    pyramid_head,
    small_darknet,
    tiny_darknet,
    yolov1_head,
    yolov2_head,
)
from detect.nets.fused import DetrDINOv2
from detect.nets.network import Network
from detect.nets.owl import OwlHead, OwlViT
from detect.nets.pyramid import CellHead, FeaturePyramid
from detect.nets.resnet import DetrResNet50, ResNet, ResNet18, ResNet50
from detect.nets.ssd import SSDHead
from detect.nets.vgg import VGG16
from detect.nets.vit import DINOv2, ViT

__all__ = [
    "VGG16",
    "CellHead",
    "ConvNeXt",
    "DINOv2",
    "Darknet",
    "DarknetHead",
    "DetrDINOv2",
    "DetrResNet50",
    "FeaturePyramid",
    "Network",
    "OwlHead",
    "OwlViT",
    "ResNet",
    "ResNet18",
    "ResNet50",
    "SSDHead",
    "ViT",
    "darknet19",
    "extraction",
    "pyramid_head",
    "small_darknet",
    "tiny_darknet",
    "yolov1_head",
    "yolov2_head",
]
