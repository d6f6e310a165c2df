"""The named models, as `detect models` lists them. It imports nothing heavy."""

from typing import NamedTuple

HUB_PREFIX = "hf:"


class Listing(NamedTuple):
    """A named model.

    Attributes:
        about: What it finds.
        licence: Of its weights.
        repository: Where on the hub they are, or those of its backbone.
        megabytes: The size of that download.
        score: As docs/results.md reports it.
        scored_on: The metric and the data of that score.
        open_vocabulary: Whether its classes are any names, in place of fixed ones.
    """

    about: str
    licence: str
    repository: str
    megabytes: int
    score: float
    scored_on: str
    open_vocabulary: bool = False


MODELS = {
    "voc": Listing(
        "PASCAL VOC's 20 classes",
        "Apache-2.0",
        "facebook/detr-resnet-50",
        167,
        0.729,
        "11-point mAP on 1,008 VOC2007 photographs",
    ),
    "owlvit": Listing(
        "Any class, by its name",
        "Apache-2.0",
        "google/owlvit-base-patch32",
        613,
        0.807,
        "AP50 on 150 VOC2007 photographs",
        open_vocabulary=True,
    ),
}
