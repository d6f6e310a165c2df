"""VOC and COCO scores, from arrays."""

from detect.data import Results
from detect.metrics.scores import METRICS, describe, score

__all__ = ["METRICS", "Results", "describe", "score"]
