"""`detect.load`: a detector from its path or its name."""

from collections.abc import Collection, Sequence

from detect.common.gcs import Location
from detect.data.classes import class_list
from detect.engine import devices
from detect.errors import UserError
from detect.inference.detector import Detector
from detect.inference.pipeline import Pipeline
from detect.interop import named


def load(
    model: Location,
    *,
    classes: str | Sequence[str] | None = None,
    image_size: int | Sequence[int] | None = None,
    precision: str = "auto",
    hierarchy_threshold: float | None = None,
    trust: Collection[str] = (),
) -> Detector:
    """Opens a trained detector.

    Args:
        model: A run directory, a model directory, or a name: `voc`, `owlvit` or `hf:REPO`.
        classes: Those to find, among the model's own. For an open vocabulary they are any names,
            by default COCO's 80.
        image_size: The input's side or (height, width), if not the one that it was trained at.
        precision: "bfloat16", "float32", or "auto" for bfloat16 on accelerators only.
        hierarchy_threshold: For a model with a tree: the higher, the more general its labels.
        trust: Modules outside `detect` that the model may import.
    """
    classes = class_list(classes)
    saved = named.open_model(model, classes, trust)
    spec = saved.spec
    if hierarchy_threshold is not None:
        if not spec.get("tree") or not 0 <= hierarchy_threshold <= 1:
            raise UserError(
                "A hierarchy threshold runs from 0 to 1, and needs a model with a tree."
            )
        spec = spec | {"hierarchy_threshold": hierarchy_threshold}
    pipeline = Pipeline.of(spec, devices.compute_dtype(precision), image_size)
    return Detector(pipeline.only(classes), *saved.weights)
