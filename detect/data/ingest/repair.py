"""Turns a `RawDataset` into `Samples`, with the checks and repairs that every format shares."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from detect.data.classes import class_name, group_by_case, match_classes
from detect.data.images import Header, Orientation
from detect.data.ingest.conventions import wrong_conventions
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import ANY_FILE, RawDataset, RawImage, Units
from detect.data.names import folder_of, split_order
from detect.data.samples import Samples, box_areas, to_offsets
from detect.data.streaming import RemoteImage
from detect.errors import suggest

MAX_BOXES_PER_IMAGE = 100_000
SIZE_MISMATCHES = ("refuse", "rescale", "keep")

_MOST_MISSPELT = 3
_CLIP_TOLERANCE = 0.01  # Pixels. Clipping by less than this is not reported.


def build_splits(
    dataset: RawDataset, findings: Findings, *, subset: Sequence[str] | None, size_mismatch: str
) -> tuple[tuple[str, ...], dict[str, Samples]]:
    """Returns the classes and the repaired splits of a data set whose headers have been read."""
    raw_images = dataset.images
    classes, labels = _assign_labels(dataset, subset, findings)
    objects = [item for raw in raw_images for item in raw.objects]
    samples = Samples(
        classes=classes,
        ids=[raw.id for raw in raw_images],
        pictures=[raw.image for raw in raw_images],  # type: ignore[misc]
        names=[*map(_name, raw_images)],
        sizes=np.array([_header(raw).upright_size for raw in raw_images], np.int64).reshape(-1, 2),
        offsets=to_offsets([len(raw.objects) for raw in raw_images]),
        boxes=np.fromiter(chain.from_iterable(x.box for x in objects), np.float64).reshape(-1, 4),
        labels=np.array([labels[item.name] for item in objects], np.int32),
        difficult=np.array([item.difficult for item in objects], bool),
        crowd=np.array([item.crowd for item in objects], bool),
        areas=np.array([item.area for item in objects], np.float64),
        image_labels=np.array([labels[x.label] if x.label else -1 for x in raw_images], np.int32),
    )
    keypoints = np.array([item.maybe_keypoints for item in objects], bool)
    _refuse_wrong_conventions(samples, dataset, keypoints, size_mismatch, findings)
    places = np.column_stack(
        [samples.rows, np.arange(len(objects)) - samples.offsets[samples.rows]]
    )
    _to_pixels(samples, places, raw_images, findings)
    for row, raw in enumerate(raw_images):
        _report_image(raw, findings)
        if raw.units == Units.FRACTIONS:
            continue
        if raw.size is None:
            if raw.objects and dataset.states_sizes:
                findings.add("missing_size", raw)
        elif raw.size != _header(raw).upright_size:
            span = slice(*samples.offsets[row : row + 2])
            _fit_to_image(samples.boxes[span], samples.areas[span], raw, size_mismatch, findings)
    samples, places = samples.keep_boxes(samples.labels >= 0), places[samples.labels >= 0]
    _report_misspelt(samples, places, raw_images, findings)
    samples = _clip_and_prune(samples, places, raw_images, findings)

    rows = defaultdict(list)
    for row, raw in enumerate(raw_images):
        if raw.label is None or labels[raw.label] >= 0:
            for split in raw.splits:
                rows[split].append(row)
    splits = {}
    for name in sorted(rows, key=split_order):
        chosen = rows[name]
        origin = raw_images[chosen[0]].origin
        ids = dataset.category_ids.get(origin, dataset.category_ids.get(ANY_FILE, {}))
        renamed = {classes[labels[k]] if labels[k] >= 0 else k: id_ for k, id_ in ids.items()}
        splits[name] = replace(samples.take(chosen), category_ids=renamed)
    return classes, splits


def _name(raw: RawImage) -> str:
    file = raw.image.path if isinstance(raw.image, RemoteImage) else raw.image
    return str(file if isinstance(file, Path) else raw.name or raw.id)


def _header(raw: RawImage) -> Header:
    assert raw.header is not None
    return raw.header


def _assign_labels(
    dataset: RawDataset, subset: Sequence[str] | None, findings: Findings
) -> tuple[tuple[str, ...], dict[str, int]]:
    """Returns the class list, and each name's label in it, or -1 if the name is left out."""
    used = {item.name for raw in dataset.images for item in raw.objects}
    used |= {raw.label for raw in dataset.images if raw.label}
    listed = sorted(used) if dataset.classes is None else dataset.classes
    classes = tuple(dict.fromkeys(map(class_name, subset or listed)))
    names = sorted(used.union(listed, *dataset.category_ids.values()))
    labels = dict(zip(names, match_classes(names, classes).tolist(), strict=True))

    for spellings in group_by_case(classes).values():
        if len(spellings) > 1:
            findings.add("similar_classes", " and ".join(spellings))
    absent = [classes[label] for label in sorted({*range(len(classes))} - {*labels.values()})]
    for name in absent:
        findings.add("absent_class", name)
    if subset and len(absent) == len(classes):
        findings.refuse(f"data.classes names no class of the data. {suggest(absent[0], names)}")

    if not (unlisted := used.difference(classes)):
        return classes, labels
    for raw in dataset.images:
        named = [(item.name, item.line) for item in raw.objects] or [(raw.label or "", None)]
        for name, line in named:
            if name not in unlisted:
                continue
            if labels[name] >= 0:
                findings.add("class_case", raw)
            elif subset:
                findings.add("other_class", raw)
            else:
                where = f"{raw.origin}, line {line}" if line else raw
                findings.refuse(
                    f"{where}: {name} is not among the {len(classes)} listed classes. Add it to "
                    "the list, or name the classes to keep in --config.data.classes."
                )
    return classes, labels


def _report_image(raw: RawImage, findings: Findings) -> None:
    header = _header(raw)
    if any(header.orientation):
        findings.add("rotated_picture", raw.image)
    if header.is_truncated:
        findings.add("truncated_image", raw.image)
    if header.is_16_bit:
        findings.add("16_bit_picture", raw.image)
    if header.dark:
        findings.add("dark_picture", raw.image)
    if not raw.objects and raw.label is None:
        findings.add("empty_labels" if raw.labelled else "no_label_file", raw)
    if len(raw.objects) > MAX_BOXES_PER_IMAGE:
        findings.refuse(
            f"{raw}: {len(raw.objects):,} boxes in one image, above the limit of "
            f"{MAX_BOXES_PER_IMAGE:,}. Cut the image into tiles."
        )


def _refuse_wrong_conventions(
    samples: Samples,
    dataset: RawDataset,
    keypoints: np.ndarray,
    size_mismatch: str,
    findings: Findings,
) -> None:
    """Judges the boxes as they were written, by file, by folder and all together."""
    raw_images, rows = dataset.images, samples.rows
    if not len(rows):
        return

    def drawn_on(raw: RawImage) -> tuple[int, int]:
        is_stale = size_mismatch == "keep" and raw.size != _header(raw).stored_size
        return raw.size if raw.size and not is_stale else _header(raw).upright_size

    sizes = np.array([drawn_on(raw) for raw in raw_images], np.int64).reshape(-1, 2)[rows]
    in_fractions = np.array([raw.units == Units.FRACTIONS for raw in raw_images], bool)[rows]
    boxes = np.where(in_fractions[:, None], samples.boxes * sizes[:, [1, 0, 1, 0]], samples.boxes)
    scopes: dict[str, list] = {
        "": [raw.origin for raw in raw_images],
        "in its folder, ": [folder_of(raw.path) for raw in raw_images],
        "in the data set, ": [None] * len(raw_images),
    }
    if dataset.one_file_per_image:  # One refusal for a folder says more than one for each file.
        scopes[""] = scopes.pop("")
    judged = set()
    for scope, keys in scopes.items():
        indices: dict[object, int] = {}
        groups = np.array([indices.setdefault(key, len(indices)) for key in keys], int)[rows]
        if len(indices) in judged:
            continue
        judged.add(len(indices))
        causes = wrong_conventions(
            boxes, sizes, dataset.convention, groups, samples.areas, keypoints
        )
        for first, cause in causes.items():
            findings.refuse(f"{raw_images[rows[first]].origin}: {scope}{cause}")
        if causes:
            return


def _to_pixels(
    samples: Samples, places: np.ndarray, raw_images: list[RawImage], findings: Findings
) -> None:
    """Orders each box's corners and converts them to continuous pixels, in place."""
    boxes, rows = samples.boxes, samples.rows
    swapped = (boxes[:, :2] > boxes[:, 2:]).any(axis=1)
    units = np.array([raw.units for raw in raw_images], int)[rows]
    in_pixels = units != Units.FRACTIONS
    _report("swapped_corners", places[swapped], raw_images, findings)
    boxes[:] = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    boxes[units == Units.VOC, :2] -= 1
    boxes[~in_pixels] *= _image_extents(samples)[~in_pixels]


def _fit_to_image(
    boxes: np.ndarray, areas: np.ndarray, raw: RawImage, size_mismatch: str, findings: Findings
) -> None:
    """Maps boxes, in place, from the stated size to an upright image of a different size."""
    header = _header(raw)
    height, width = header.upright_size
    assert raw.size is not None
    if raw.size == header.stored_size:
        findings.add("rotated_boxes", raw)
        _orient_boxes(boxes, header.orientation, height, width)
    elif size_mismatch == "rescale":
        findings.add("rescaled_boxes", raw)
        scale = width / raw.size[1], height / raw.size[0]
        boxes *= scale * 2
        areas *= scale[0] * scale[1]
    elif size_mismatch == "keep":
        findings.add("wrong_size", raw)
    else:
        findings.refuse(
            f"{raw}: states a size of {raw.size[1]} x {raw.size[0]}, but {raw.image} is "
            f"{width} x {height}. Pass --config.data.size_mismatch=rescale if the image was "
            "resized after labelling, or =keep if only the stated size is wrong."
        )


def _orient_boxes(boxes: np.ndarray, orientation: Orientation, height: int, width: int) -> None:
    if orientation.transpose:
        boxes[:] = boxes[:, [1, 0, 3, 2]]
    if orientation.mirror_x:
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    if orientation.mirror_y:
        boxes[:, [1, 3]] = height - boxes[:, [3, 1]]


def _clip_and_prune(
    samples: Samples, places: np.ndarray, raw_images: list[RawImage], findings: Findings
) -> Samples:
    """Clips boxes to their images, and removes empty, outside and duplicate boxes."""
    boxes = np.clip(samples.boxes, 0, _image_extents(samples))
    empty = box_areas(samples.boxes) <= 0
    outside = ~empty & (box_areas(boxes) <= 0)
    duplicate = _duplicates(samples)
    duplicate &= ~empty & ~outside
    keep = ~(empty | outside | duplicate)
    clipped = keep & (np.abs(boxes - samples.boxes) > _CLIP_TOLERANCE).any(axis=1)

    _report("empty_box", places[empty], raw_images, findings)
    _report("outside_box", places[outside], raw_images, findings)
    _report("duplicate_box", places[duplicate], raw_images, findings)
    _report("clipped_box", places[clipped], raw_images, findings)
    areas = np.where(samples.areas > 0, samples.areas, box_areas(boxes))
    return replace(samples, boxes=boxes, areas=areas).keep_boxes(keep)


def _duplicates(samples: Samples) -> np.ndarray:
    """Returns whether each box repeats an earlier one of its image."""
    columns = [samples.rows, samples.labels, samples.boxes, samples.difficult, samples.crowd]
    keys = np.column_stack(columns) + 0.0  # This turns -0.0 into 0.0, whose bytes differ.
    _, firsts = np.unique(keys.view(f"V{keys.itemsize * keys.shape[1]}"), return_index=True)
    duplicate = np.ones(len(keys), bool)
    duplicate[firsts] = False
    return duplicate


def _image_extents(samples: Samples) -> np.ndarray:
    """Returns the (m, 4) width, height, width, height of each box's image."""
    return samples.sizes[samples.rows][:, [1, 0, 1, 0]]


def _report(kind: str, places: np.ndarray, raw_images: list[RawImage], findings: Findings) -> None:
    """Notes where each of these objects, given as (image, index in it), was written."""
    for row, index in places.tolist():
        findings.add(kind, _place(raw_images[row], index))


def _place(raw: RawImage, index: int) -> str:
    item = raw.objects[index]
    where = f"line {item.line}" if item.line else f"object {index + 1}"
    return f"{raw}, {where}: {item.name} at {' '.join(f'{x:g}' for x in item.box)}"


def _report_misspelt(
    samples: Samples, places: np.ndarray, raw_images: list[RawImage], findings: Findings
) -> None:
    """Notes the labels of a class that has only a few, if a far commoner one is spelt alike."""
    counts = np.bincount(samples.labels, minlength=len(samples.classes))
    # Names that differ only in a number are meant to.
    letters = [re.sub(r"\d", "", name) for name in samples.classes]
    for rare in np.flatnonzero((counts > 0) & (counts <= _MOST_MISSPELT)).tolist():
        name, common = letters[rare], np.flatnonzero(counts >= 10 * counts[rare])
        others = {letters[label] for label in common.tolist()} - {name}
        if difflib.get_close_matches(name, others, 1, 0.75) or sorted(name) in map(sorted, others):
            _report("rare_class", places[samples.labels == rare], raw_images, findings)
