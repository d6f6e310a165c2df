"""A detector's result for one image, as arrays, records and a drawing."""

import dataclasses
import io
from collections.abc import Iterator
from typing import Any, NamedTuple, overload

import numpy as np
from PIL import Image

from detect import data
from detect.inference.draw import draw_boxes
from detect.structures import Size

MAX_IN_REPR = 5
NO_TRACK = -1
NOTEBOOK_SIDES = (400, 900)
"""The least and the greatest long side of the image that a notebook shows."""


class Labels(list[str]):
    """A list of class names. Compared with one name, it gives a mask, and it takes one as index."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)

    def __getitem__(self, index: Any) -> Any:
        chosen = np.array(self, object)[index]
        return chosen if isinstance(chosen, str) else Labels(chosen)


class Detection(NamedTuple):
    """One object of a prediction."""

    box: np.ndarray
    score: float
    class_id: int
    label: str


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The objects in one image, best first. In a notebook it shows as that image.

    A mask, a slice or an array of indices selects another prediction, as in
    `prediction[prediction.labels == "dog"]`. One index, or iterating, gives a `Detection`.
    """

    boxes: np.ndarray  # (k, 4) x1, y1, x2, y2 in pixels of the upright image.
    scores: np.ndarray  # (k,)
    class_ids: np.ndarray  # (k,) indices into the detector's classes.
    labels: Labels  # The classes' names.
    image: Any  # As it was given.
    size: Size  # The upright image's height and width.
    track_ids: np.ndarray | None = None  # (k,) from a `Tracker`; -1 for an object that has none.

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Detection]:
        columns = self.boxes, self.scores.tolist(), self.class_ids.tolist(), self.labels
        return map(Detection, *columns)

    @overload
    def __getitem__(self, index: int | np.integer) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | list | np.ndarray) -> "Prediction": ...
    def __getitem__(self, index: Any) -> "Detection | Prediction":
        boxes, scores, ids = self.boxes[index], self.scores[index], self.class_ids[index]
        if isinstance(labels := self.labels[index], str):
            return Detection(boxes, float(scores), int(ids), labels)
        track_ids = None if self.track_ids is None else self.track_ids[index]
        return Prediction(boxes, scores, ids, labels, self.image, self.size, track_ids)

    def __repr__(self) -> str:
        objects = ", ".join(self._captions()[:MAX_IN_REPR]) or "nothing"
        if len(self) > MAX_IN_REPR:
            objects += f", and {len(self) - MAX_IN_REPR} more"
        return f"Prediction({objects}, in {self.size[1]} x {self.size[0]})"

    def _repr_png_(self) -> bytes:
        self.draw(*NOTEBOOK_SIDES).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def draw(self, at_least: int = 0, at_most: int | None = None) -> Image.Image:
        """Draws the boxes on the image, resized if its long side is outside these bounds."""
        longest = max(self.size)
        zoom = max(min(longest, at_most or longest), at_least) / longest
        pixels = data.decode(self.image)
        return draw_boxes(pixels, self.boxes, self.class_ids, self._captions(), zoom=zoom)

    def records(self) -> list[dict[str, Any]]:
        """Returns a dictionary for each object: its `label`, `score`, `box` and any `track`."""
        records = [{"label": x.label, "score": x.score, "box": x.box.tolist()} for x in self]
        if self.track_ids is not None:
            for record, track_id in zip(records, self.track_ids.tolist(), strict=True):
                record["track"] = None if track_id == NO_TRACK else track_id
        return records

    def to_supervision(self) -> Any:
        """Returns a `Detections` of the supervision package, which must be installed."""
        import supervision

        names = {"class_name": np.array(self.labels, str)}
        columns = {"xyxy": self.boxes, "confidence": self.scores, "class_id": self.class_ids}
        if self.track_ids is not None:
            columns["tracker_id"] = self.track_ids
        return supervision.Detections(**{key: x.copy() for key, x in columns.items()}, data=names)

    def _captions(self) -> list[str]:
        return [
            f"{x['label']} {x['score']:.2f}"
            if x.get("track") is None
            else f"{x['label']} #{x['track']}"
            for x in self.records()
        ]
