"""Pure functions on boxes and images. They need no model or config, and work under jit."""

from detect.ops.augment import classifier_augment, darknet_augment, flip_augment, ssd_augment
from detect.ops.boxes import (
    area,
    distance_iou,
    generalised_iou,
    iou,
    paired_iou,
    shape_iou,
    to_centres,
    to_corners,
)
from detect.ops.coding import decode, encode
from detect.ops.colour import adjust_hsv
from detect.ops.distances import (
    decode_distances,
    encode_distances,
    expected_distances,
    grid_cells,
    two_hot,
)
from detect.ops.folding import reorg, space_to_depth
from detect.ops.grids import assign_yolov1, assign_yolov2, decode_yolov1, decode_yolov2
from detect.ops.kmeans import kmeans_anchors, mean_iou
from detect.ops.matching import (
    match_atss,
    match_best,
    match_bipartite,
    match_hungarian,
    match_nearest,
    match_task_aligned,
    mine_hard_negatives,
)
from detect.ops.mosaic import crop_augment
from detect.ops.priors import join_levels, prior_box, ssd_priors
from detect.ops.resample import reframe, warp
from detect.ops.sampling import sample_boxes
from detect.ops.selection import soft_nms, top_detections
from detect.ops.suppression import nms
from detect.ops.wordtree import (
    WordTree,
    absolute_probabilities,
    conditional_log_probabilities,
    descend,
    path_log_probability,
)

__all__ = [
    "WordTree",
    "absolute_probabilities",
    "adjust_hsv",
    "area",
    "assign_yolov1",
    "assign_yolov2",
    "classifier_augment",
    "conditional_log_probabilities",
    "crop_augment",
    "darknet_augment",
    "decode",
    "decode_distances",
    "decode_yolov1",
    "decode_yolov2",
    "descend",
    "distance_iou",
    "encode",
    "encode_distances",
    "expected_distances",
    "flip_augment",
    "generalised_iou",
    "grid_cells",
    "iou",
    "join_levels",
    "kmeans_anchors",
    "match_atss",
    "match_best",
    "match_bipartite",
    "match_hungarian",
    "match_nearest",
    "match_task_aligned",
    "mean_iou",
    "mine_hard_negatives",
    "nms",
    "paired_iou",
    "path_log_probability",
    "prior_box",
    "reframe",
    "reorg",
    "sample_boxes",
    "shape_iou",
    "soft_nms",
    "space_to_depth",
    "ssd_augment",
    "ssd_priors",
    "to_centres",
    "to_corners",
    "top_detections",
    "two_hot",
    "warp",
]
