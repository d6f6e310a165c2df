"""Pure functions on boxes and pictures. They need no model or config, and work under jit."""

from detect.ops.augment import flip_augment, ssd_augment
from detect.ops.boxes import area, iou, paired_iou, to_centres, to_corners
from detect.ops.coding import decode, encode
from detect.ops.colour import adjust_hsv
from detect.ops.matching import match_best, match_bipartite, mine_hard_negatives
from detect.ops.priors import join_levels, prior_box, ssd_priors
from detect.ops.resample import reframe, warp
from detect.ops.suppression import nms

__all__ = [
    "adjust_hsv",
    "area",
    "decode",
    "encode",
    "flip_augment",
    "iou",
    "join_levels",
    "match_best",
    "match_bipartite",
    "mine_hard_negatives",
    "nms",
    "paired_iou",
    "prior_box",
    "reframe",
    "ssd_augment",
    "ssd_priors",
    "to_centres",
    "to_corners",
    "warp",
]
