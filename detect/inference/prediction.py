"""A detector's result for one image, as arrays, records and a drawing."""

import dataclasses
import io
from typing import Any

import numpy as np
from PIL import Image

from detect import data
from detect.inference.draw import draw_boxes
from detect.structures import Size

MAX_IN_REPR = 5
NOTEBOOK_SIDES = (400, 900)
"""The least and the greatest long side of the image that a notebook shows."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The objects in one image, best first. In a notebook it shows as that image."""

    boxes: np.ndarray  # (k, 4) x1, y1, x2, y2 in pixels of the upright image.
    scores: np.ndarray  # (k,)
    class_ids: np.ndarray  # (k,) indices into the detector's classes.
    labels: list[str]  # The classes' names.
    image: Any  # As it was given.
    size: Size  # The upright image's height and width.

    def __len__(self) -> int:
        return len(self.labels)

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
        """Returns a dictionary for each object, with its `label`, `score` and `box`."""
        rows = zip(self.labels, self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [{"label": label, "score": score, "box": box} for label, score, box in rows]

    def _captions(self) -> list[str]:
        return [f"{name} {score:.2f}" for name, score in zip(self.labels, self.scores, strict=True)]
