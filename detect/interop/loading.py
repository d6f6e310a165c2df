"""`detect.load`: a detector from its path or its name."""

from collections.abc import Collection, Sequence
from pathlib import Path

from detect.common.gcs import Location
from detect.engine import devices
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.pipeline import Pipeline
from detect.interop import named
from detect.models import store


def load(
    model: Location,
    *,
    image_size: int | Sequence[int] | None = None,
    precision: str = "auto",
    hierarchy_threshold: float | None = None,
    trust: Collection[str] = (),
) -> Detector:
    """Opens a trained detector.

    Args:
        model: A run directory, a model directory, or the name of a shipped detector: `voc`.
        image_size: The input's side or (height, width), if not the one that it was trained at.
        precision: "bfloat16", "float32", or "auto" for bfloat16 on accelerators only.
        hierarchy_threshold: For a model with a tree: the higher, the more general its labels.
        trust: Modules outside `detect` that the model may import.
    """
    saved = store.load_complete(Path(named.locate(model)), trust)
    spec = saved.spec
    if hierarchy_threshold is not None:
        if not spec.get("tree") or not 0 <= hierarchy_threshold <= 1:
            raise UserError(
                "A hierarchy threshold runs from 0 to 1, and needs a model with a tree."
            )
        spec = spec | {"hierarchy_threshold": hierarchy_threshold}
    pipeline = Pipeline.of(spec, devices.compute_dtype(precision), image_size)
    return Detector(pipeline, *saved.weights)
