"""VOC and COCO scores, from arrays."""

from detect.metrics.scores import METRICS, describe, score
from detect.metrics.truth import Truth
from detect.results import Results

__all__ = ["METRICS", "Results", "Truth", "describe", "score"]
