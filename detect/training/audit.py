"""Finds the labels that are probably wrong, from detections that have not learnt them."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from detect.common.progress import log
from detect.common.text import pluralise
from detect.data import Results, Samples, evaluation_split
from detect.data.duplicates import is_among
from detect.data.splits import with_only
from detect.errors import UserError
from detect.inference.evaluator import Evaluator
from detect.inference.pipeline import Pipeline
from detect.metrics.audit import Suspect, suspects
from detect.models.family import family_of
from detect.training.folds import cross_validate
from detect.training.scoring import Opened


def audit(
    opened: Opened,
    split: str | None,
    classes: Sequence[str] | None,
    epochs: int | None,
    trust: Collection[str],
) -> tuple[Samples, list[Suspect]]:
    """Returns the images of a split, or of all, and their suspects, likeliest first."""
    spec = opened.saved.spec
    if family_of(spec).kind == "classifier" or spec.get("tree"):
        raise UserError("An audit needs a detector with a plain list of classes.")
    pipeline = Pipeline.of(spec, "auto", None).only(classes)
    samples = with_only(_images(opened, split), pipeline.classes).with_classes(pipeline.classes)
    samples.require_annotations()
    seen = opened.trained_on()
    is_learnt = is_among(samples, seen) if seen else np.zeros(len(samples), bool)

    ranked = []
    if len(rows := np.flatnonzero(~is_learnt)):
        log.info("Searching %s that the model has not learnt.", pluralise(len(rows), "image"))
        results = Evaluator(pipeline).detect(samples.take(rows), opened.saved.weights)[0]
        ranked += _suspects(samples, rows, results)
    if len(rows := np.flatnonzero(is_learnt)):
        log.info("Cross-validating %s that the model has learnt.", pluralise(len(rows), "image"))
        results = cross_validate(samples, rows, opened, epochs, trust)
        ranked += _suspects(samples, rows, results)
    return samples, sorted(ranked, key=lambda suspect: -suspect.score)


def as_record(samples: Samples, suspect: Suspect) -> dict[str, Any]:
    """Returns a suspect as plain JSON."""
    record = {
        "image": str((samples.names or samples.ids)[suspect.row]),
        "kind": suspect.kind,
        "label": samples.classes[suspect.label],
        "box": suspect.box.tolist(),
        "score": float(suspect.score),
    }
    if suspect.suggested_label is not None:
        record["suggested_label"] = samples.classes[suspect.suggested_label]
    if suspect.suggested_box is not None:
        record["suggested_box"] = suspect.suggested_box.tolist()
    return record


def _suspects(samples: Samples, rows: np.ndarray, results: Results) -> list[Suspect]:
    return [x._replace(row=int(rows[x.row])) for x in suspects(samples.take(rows), results)]


def _images(opened: Opened, split: str | None) -> Samples:
    """Returns a split or, each once, all images."""
    if split:
        samples = evaluation_split(opened.dataset, split)[1]
    elif opened.run_data:
        samples = opened.run_data.splits.pooled()
    else:
        samples = Samples.concatenate(list(opened.dataset.splits.values()))
    if (samples.image_labels >= 0).any():
        raise UserError("An audit needs data with boxes, not image labels.")
    names = [str(file) for file in samples.pictures or ()]
    return samples.take(np.sort(np.unique(names, return_index=True)[1]))
