"""Annotated pictures of any usual format, as one checked table of samples."""

from detect.data.checking import check, describe, inspect
from detect.data.detections import read_detections, write_detections
from detect.data.images import decode, find_pictures
from detect.data.reading import Refused, read
from detect.data.splits import Splits, choose_splits, evaluation_split, training_split
from detect.data.table import Dataset, Samples

__all__ = [
    "Dataset",
    "Refused",
    "Samples",
    "Splits",
    "check",
    "choose_splits",
    "decode",
    "describe",
    "evaluation_split",
    "find_pictures",
    "inspect",
    "read",
    "read_detections",
    "training_split",
    "write_detections",
]
