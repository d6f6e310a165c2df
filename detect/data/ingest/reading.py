"""Reads a data set in any known format."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from detect.data import streaming
from detect.data.drafts import uncorrected
from detect.data.ingest.findings import Findings, format_errors
from detect.data.ingest.measuring import assume_headers, measure_images
from detect.data.ingest.repair import SIZE_MISMATCHES, build_splits
from detect.data.ingest.sources import read_raw
from detect.data.ingest.unlabelled import UNLABELLED_CHOICES
from detect.data.samples import Dataset
from detect.data.streaming import Skeletons
from detect.errors import UserError, suggest


class Refused(UserError):
    """Lists every reason to refuse a source. `dataset` holds what could still be read."""

    def __init__(self, dataset: Dataset):
        errors = dataset.findings.errors
        title = f"{dataset.source} has {len(errors):,} problems:\n  " if len(errors) > 1 else ""
        super().__init__(title + format_errors(errors))
        self.dataset = dataset


def read(
    source: str | Path,
    *,
    images: str | Path | None = None,
    pixels: bool = True,
    classes: Sequence[str] | None = None,
    size_mismatch: str = "refuse",
    skip_unreadable: bool = False,
    unlabelled: str = "auto",
    check_images: bool | None = None,
    defer: bool = False,
) -> Dataset:
    """Reads, checks and repairs a data set, recognising its format and splits.

    Args:
        source: A folder, an annotation file, a `data.yaml` or `tfds:NAME`. It may be on gs://.
        images: The folder of the images, if they are not with the annotations.
        pixels: If false, an image may be absent when the annotations state its size.
        classes: The classes to keep, in the order wanted. Other labels are left out.
        size_mismatch: What to do when an image is not of the stated size: "refuse" it,
            "rescale" its boxes, or "keep" them.
        skip_unreadable: Whether to leave out broken images rather than refuse them.
        unlabelled: What to do with images that have no label file: keep them as "background",
            "skip" them, or with "auto" skip them only where they are most of a split.
        check_images: Whether to read every image on a bucket. None does so for a small set, and if
            images are to be skipped or repaired.
        defer: Whether a TFDS set's training split may be left unread too. Its samples are then
            only for the loader, and their annotations are stand-ins.

    Raises:
        UserError: Once, listing everything that is refused.
    """
    for key, value, choices in (
        ("size_mismatch", size_mismatch, SIZE_MISMATCHES),
        ("unlabelled", unlabelled, UNLABELLED_CHOICES),
    ):
        if value not in choices:
            raise UserError(f"data.{key} cannot be {value!r}. {suggest(str(value), choices)}")
    findings, skeletons = Findings(), Skeletons()
    if check_images is None and (skip_unreadable or size_mismatch != "refuse"):
        check_images = True
    most_checked = {None: streaming.CHECKED_UP_TO, True: math.inf, False: 0}[check_images]
    dataset = Dataset((), {}, source=str(source), findings=findings)
    with findings.collecting(), _no_garbage_collection():
        most_read = most_checked if defer else math.inf
        raw = read_raw(str(source), images, skeletons, findings, pixels, unlabelled, most_read)
        for record in raw.images if skeletons.objects else ():
            record.image = skeletons.image(record.image)
        if len(raw.images) > most_checked:
            assume_headers(raw.images, findings)
        raw.images = measure_images(
            raw.images, findings, pixels=pixels, skip_unreadable=skip_unreadable
        )
        names, splits = build_splits(raw, findings, subset=classes, size_mismatch=size_mismatch)
        for name, samples in splits.items():
            splits[name] = replace(samples, drafts=uncorrected(samples, Path(source).absolute()))
        for name, deferred in raw.deferred.items():
            splits[name] = splits[name].standing_in_for(deferred)
        for image in sorted({image for samples in splits.values() for image in samples.drafts}):
            findings.add("model_labelled", image)
        if not pixels:
            splits = {name: replace(samples, pictures=None) for name, samples in splits.items()}
        dataset = Dataset(names, splits, raw.metric, str(source), raw.format, findings)
    if not dataset.splits and not findings.errors:
        findings.refuse(f"{source}: no image is left to use.")
    if findings.errors:
        raise Refused(dataset)
    return dataset


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pauses the garbage collector, since reading makes millions of objects and no cycles."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
