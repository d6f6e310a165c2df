"""Reads annotated images in the common formats into one checked table of samples."""

from detect.data.detections import format_detections, read_detections
from detect.data.images import decode, find_images
from detect.data.ingest.checking import check, describe, inspect
from detect.data.ingest.reading import Refused, read
from detect.data.results import Results
from detect.data.samples import Dataset, Samples
from detect.data.splits import Splits, choose_splits, evaluation_split, training_split

__all__ = [
    "Dataset",
    "Refused",
    "Results",
    "Samples",
    "Splits",
    "check",
    "choose_splits",
    "decode",
    "describe",
    "evaluation_split",
    "find_images",
    "format_detections",
    "inspect",
    "read",
    "read_detections",
    "training_split",
]
