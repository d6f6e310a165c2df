"""From a draft to a data set: the checks and repairs that every format shares."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect.data.classes import by_case, class_name, match_classes
from detect.data.images import Header, Turn
from detect.data.ingest.findings import Findings
from detect.data.ingest.raw import RawDataset, RawImage, Units
from detect.data.names import usual_order
from detect.data.samples import Samples, box_areas, to_offsets
from detect.errors import suggest

MAX_BOXES_PER_IMAGE = 100_000
SIZE_MISMATCHES = ("refuse", "rescale", "keep")

_ROUNDING = 0.01  # Pixels. Clipping by less is not worth a mention.
_FEW = 5  # So few faults are slips, whatever their share.
_LARGE_SHARE = 0.2


def tabulate(
    draft: RawDataset, findings: Findings, *, subset: Sequence[str] | None, size_mismatch: str
) -> tuple[tuple[str, ...], dict[str, Samples]]:
    """The classes and the repaired splits of a draft whose images have been measured."""
    entries = draft.entries
    classes, labels = _label(draft, subset, findings)
    objects = [item for entry in entries for item in entry.objects]
    table = Samples(
        classes=classes,
        ids=[entry.id for entry in entries],
        pictures=[entry.image for entry in entries],  # type: ignore[misc]
        sizes=np.array([_header(entry).upright for entry in entries], np.int64).reshape(-1, 2),
        offsets=to_offsets([len(entry.objects) for entry in entries]),
        boxes=np.array([item.box for item in objects], np.float64).reshape(-1, 4),
        labels=np.array([labels[item.name] for item in objects], np.int32),
        difficult=np.array([item.difficult for item in objects], bool),
        crowd=np.array([item.crowd for item in objects], bool),
        areas=np.array([item.area for item in objects], np.float64),
        image_labels=np.array([labels[e.label] if e.label else -1 for e in entries], np.int32),
    )
    _to_pixels(table, entries, findings)
    for row, entry in enumerate(entries):
        _note_image(entry, findings)
        if entry.size != _header(entry).upright and entry.units != Units.FRACTIONS:
            own = slice(*table.offsets[row : row + 2])
            _fit_to_image(table.boxes[own], table.areas[own], entry, size_mismatch, findings)
    table = _clip_and_prune(table.keep_boxes(table.labels >= 0), entries, findings)

    rows = defaultdict(list)
    for row, entry in enumerate(entries):
        if entry.label is None or labels[entry.label] >= 0:
            for split in entry.splits:
                rows[split].append(row)
    splits = {}
    for name in sorted(rows, key=usual_order):
        chosen = rows[name]
        ids = draft.category_ids.get(entries[chosen[0]].origin, {})
        renamed = {classes[labels[k]] if labels[k] >= 0 else k: id_ for k, id_ in ids.items()}
        splits[name] = replace(table.take(chosen), category_ids=renamed)
    return classes, splits


def _header(entry: RawImage) -> Header:
    assert entry.header is not None
    return entry.header


def _label(
    draft: RawDataset, subset: Sequence[str] | None, findings: Findings
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The class list, and for each name in the draft its label, or -1 if it is left out."""
    used = {item.name for entry in draft.entries for item in entry.objects}
    used |= {entry.label for entry in draft.entries if entry.label}
    listed = sorted(used) if draft.classes is None else draft.classes
    classes = tuple(dict.fromkeys(map(class_name, subset or listed)))
    names = sorted(used.union(listed, *draft.category_ids.values()))
    labels = dict(zip(names, match_classes(names, classes).tolist(), strict=True))

    for spellings in by_case(classes).values():
        if len(spellings) > 1:
            findings.add("similar_classes", " and ".join(spellings))
    absent = [classes[label] for label in sorted({*range(len(classes))} - {*labels.values()})]
    for name in absent:
        findings.add("absent_class", name)
    if subset and len(absent) == len(classes):
        findings.refuse(f"data.classes names no class of the data. {suggest(absent[0], names)}")

    odd = used.difference(classes)
    for entry in draft.entries if odd else ():
        named = [(item.name, item.line) for item in entry.objects] or [(entry.label or "", None)]
        for name, line in named:
            if name not in odd:
                continue
            if labels[name] >= 0 or subset:
                findings.add("class_case" if labels[name] >= 0 else "other_class", entry)
            else:
                place = f"{entry.origin}, line {line}" if line else entry
                findings.refuse(
                    f"{place}: {name} is not among the {len(classes)} listed classes. Add it to "
                    "the list, or name the classes to keep in --config.data.classes."
                )
    return classes, labels


def _note_image(entry: RawImage, findings: Findings) -> None:
    header = _header(entry)
    if any(header.turn):
        findings.add("rotated_picture", entry.image)
    if header.deep:
        findings.add("16_bit_picture", entry.image)
    if header.dark:
        findings.add("dark_picture", entry.image)
    if not entry.objects and entry.label is None:
        findings.add("empty_labels" if entry.labelled else "no_label_file", entry)
    if len(entry.objects) > MAX_BOXES_PER_IMAGE:
        findings.refuse(
            f"{entry}: {len(entry.objects):,} boxes in one image, above the limit of "
            f"{MAX_BOXES_PER_IMAGE:,}. Cut the image into tiles."
        )


def _to_pixels(table: Samples, entries: list[RawImage], findings: Findings) -> None:
    """Orders each box's corners and brings them to continuous pixels, in place."""
    boxes, rows = table.boxes, table.rows
    swapped = (boxes[:, :2] > boxes[:, 2:]).any(axis=1)
    if swapped.sum() >= max(_FEW, _LARGE_SHARE * len(boxes)):
        findings.refuse(
            f"{entries[rows[swapped][0]]}: a box ends before it starts, as do {swapped.sum()} of "
            f"all {len(boxes)}. The numbers probably follow another convention than this "
            "format's, such as x, y, width, height in place of corners. Export them again."
        )
    units = np.array([entry.units for entry in entries], int)[rows]
    in_pixels = units != Units.FRACTIONS
    if in_pixels.any() and boxes[in_pixels].max() <= 1 and (boxes[in_pixels] % 1).any():
        findings.refuse(
            f"{entries[rows[in_pixels][0]]}: no coordinate here or in the other labels is above 1. "
            "They are probably fractions of the image, but this format holds pixels."
        )
    _count("swapped_corners", rows[swapped], entries, findings)
    boxes[:] = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    boxes[units == Units.VOC, :2] -= 1
    boxes[~in_pixels] *= _far_corners(table)[~in_pixels]


def _fit_to_image(
    boxes: np.ndarray, areas: np.ndarray, entry: RawImage, size_mismatch: str, findings: Findings
) -> None:
    """Moves boxes, in place, from the stated size onto an upright image of another size."""
    header = _header(entry)
    height, width = header.upright
    if entry.size is None:
        if entry.objects:
            findings.add("missing_size", entry)
    elif entry.size == header.stored:
        findings.add("rotated_boxes", entry)
        _turn(boxes, header.turn, height, width)
    elif size_mismatch == "rescale":
        findings.add("rescaled_boxes", entry)
        scale = width / entry.size[1], height / entry.size[0]
        boxes *= scale * 2
        areas *= scale[0] * scale[1]
    elif size_mismatch == "keep":
        findings.add("wrong_size", entry)
    else:
        findings.refuse(
            f"{entry}: states a size of {entry.size[1]} x {entry.size[0]}, but {entry.image} is "
            f"{width} x {height}. Pass --config.data.size_mismatch=rescale if the image was "
            "resized after labelling, or =keep if only the stated size is wrong."
        )


def _turn(boxes: np.ndarray, turn: Turn, height: int, width: int) -> None:
    if turn.transpose:
        boxes[:] = boxes[:, [1, 0, 3, 2]]
    if turn.mirror_x:
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    if turn.mirror_y:
        boxes[:, [1, 3]] = height - boxes[:, [3, 1]]


def _clip_and_prune(table: Samples, entries: list[RawImage], findings: Findings) -> Samples:
    """Clips boxes to their images, and removes the empty, the outside and the repeated."""
    rows = table.rows
    boxes = np.clip(table.boxes, 0, _far_corners(table))
    empty = box_areas(table.boxes) <= 0
    outside = ~empty & (box_areas(boxes) <= 0)
    whole = np.column_stack([rows, table.labels, table.boxes, table.difficult, table.crowd])
    order = np.lexsort(whole.T[::-1])
    repeated = np.zeros(len(boxes), bool)
    repeated[order[1:]] = (whole[order[1:]] == whole[order[:-1]]).all(axis=1)
    repeated &= ~empty & ~outside
    keep = ~(empty | outside | repeated)
    clipped = keep & (np.abs(boxes - table.boxes) > _ROUNDING).any(axis=1)

    _count("empty_box", rows[empty], entries, findings)
    _count("outside_box", rows[outside], entries, findings)
    _count("duplicate_box", rows[repeated], entries, findings)
    _count("clipped_box", rows[clipped], entries, findings)
    areas = np.where(table.areas > 0, table.areas, box_areas(boxes))
    return replace(table, boxes=boxes, areas=areas).keep_boxes(keep)


def _far_corners(table: Samples) -> np.ndarray:
    """(m, 4) width, height, width, height of each box's image."""
    return table.sizes[table.rows][:, [1, 0, 1, 0]]


def _count(kind: str, rows: np.ndarray, entries: list[RawImage], findings: Findings) -> None:
    for row, count in zip(*np.unique(rows, return_counts=True), strict=True):
        findings.add(kind, entries[row], int(count))
