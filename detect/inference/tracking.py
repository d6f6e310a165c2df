"""Follows objects from frame to frame with ByteTrack (Zhang et al., 2022), and counts them."""

import dataclasses
from collections import Counter, defaultdict

import numpy as np

from detect.common.extras import require
from detect.inference.prediction import NO_TRACK, Prediction

FLOOR = 1 / 3
"""Detections down to this share of the threshold may continue a track, but start none."""
LONGEST_GAP = 0.4
"""Frames count as at most this many seconds apart, or a slow model would lose every track."""


class Tracker:
    """Gives each object of a video a number, from the second frame in which it is found.

    Args:
        threshold: The score that an object must pass.
        fps: The video's frames per second. An object is forgotten after a second out of sight.

    Attributes:
        floor: The threshold that predictions should come with.
    """

    def __init__(self, threshold: float, fps: float = 30.0) -> None:
        require("track", "trackers", purpose="Tracking")
        import trackers

        self._threshold, self.floor = threshold, FLOOR * threshold
        self._tracker = trackers.ByteTrackTracker(
            frame_rate=fps, track_activation_threshold=threshold, high_conf_det_threshold=threshold
        )
        self._latest = self._clock = 0.0
        self._votes: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def __call__(self, prediction: Prediction, seconds: float | None = None) -> Prediction:
        """Adds `track_ids` to the next frame's prediction. With its time, frames may be skipped."""
        detections = prediction.to_supervision()
        detections.data["row"] = np.arange(len(prediction))
        if seconds is not None:
            self._clock += min(seconds - self._latest, LONGEST_GAP)
            self._latest, seconds = seconds, self._clock
        tracked = self._tracker.update(detections, timestamp=seconds)
        track_ids = np.full(len(prediction), NO_TRACK)
        if len(tracked):
            track_ids[tracked.data["row"]] = tracked.tracker_id
        prediction = dataclasses.replace(prediction, track_ids=track_ids)
        for x in prediction[
            (track_ids != NO_TRACK) & (prediction.scores > self._threshold)
        ].records():
            self._votes[x["track"]][x["label"]] += x["score"]
        return prediction

    @property
    def counts(self) -> Counter[str]:
        """How many objects of each class it has seen. Each counts under its usual class."""
        return Counter(max(votes, key=votes.__getitem__) for votes in self._votes.values())
