"""Reports what reading a data set found, repaired, noted and refused."""

import functools
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from detect.common.text import pluralise
from detect.data.duplicates import Fingerprints, find_copies, find_named_copies, original_names
from detect.data.ingest.findings import NOTES, REPAIRS, format_errors
from detect.data.ingest.reading import Refused, read
from detect.data.names import role
from detect.data.samples import Dataset, Samples

Report = dict[str, Any]

PLACES_SHOWN = 3


def inspect(source: str | Path, **options: Any) -> Report:
    """Reads a source with the options of `read`, and reports refusals instead of raising them."""
    try:
        return check(read(source, **options))
    except Refused as refusal:
        return check(refusal.dataset)


def check(dataset: Dataset, *, overlap: bool = True) -> Report:
    """Returns the report as plain JSON. Counts are after repairs, and include difficult boxes.

    The search for `overlap` between splits decodes every image.
    """
    findings = dataset.findings
    return {
        "source": dataset.source,
        "format": dataset.format,
        "classes": list(dataset.classes),
        "splits": {name: _summary(samples) for name, samples in dataset.splits.items()},
        "repairs": findings.repairs,
        "notes": findings.notes,
        "examples": findings.examples,
        "overlap": _overlaps(dataset.splits) if overlap else [],
        "untrained_classes": _untrained_classes(dataset),
        "errors": findings.errors,
    }


def _class_counts(samples: Samples, labels: np.ndarray) -> dict[str, int]:
    counts = np.bincount(labels[labels >= 0], minlength=len(samples.classes))
    return dict(zip(samples.classes, counts.tolist(), strict=True))


def _summary(samples: Samples) -> Report:
    labelled = samples.image_labels >= 0
    summary = {
        "images": len(samples),
        "boxes": len(samples.boxes),
        "boxes_per_class": _class_counts(samples, samples.labels),
        "background": int(((np.diff(samples.offsets) == 0) & ~labelled).sum()),
        "difficult": int(samples.difficult.sum()),
        "crowd": int(samples.crowd.sum()),
        "most_boxes": int(np.diff(samples.offsets).max(initial=0)),
    }
    if labelled.any():
        summary["images_per_class"] = _class_counts(samples, samples.image_labels)
    return summary


def _overlaps(splits: Mapping[str, Samples]) -> list[Report]:
    """Finds the duplicates and near-duplicates between splits that should be disjoint."""
    fingerprints = functools.cache(lambda name: Fingerprints.of(splits[name]))
    overlaps = []
    for pair in combinations(filter(role, splits), 2):
        roles = {role(name) for name in pair}
        if len(roles) < 2 or ("trainval" in roles and "test" not in roles):
            continue
        first, second = (splits[name] for name in pair)
        twins = find_named_copies(original_names(second), original_names(first))
        if first.pictures and second.pictures:
            by_pixels = find_copies(fingerprints(pair[1]), fingerprints(pair[0]))
            twins = np.where(by_pixels >= 0, by_pixels, twins)
        if len(rows := np.flatnonzero(twins >= 0)):
            ours, theirs = (part.pictures or part.ids for part in (second, first))
            examples = [str(ours[row]) for row in rows.tolist()]
            overlaps.append({"splits": list(pair), "images": len(rows), "examples": examples})
            overlaps[-1]["twins"] = [str(theirs[row]) for row in twins[rows].tolist()]
    return overlaps


def _untrained_classes(dataset: Dataset) -> list[str]:
    """Returns the classes that occur in validation or test but not in training."""

    def used(*roles: str) -> set[int]:
        splits = [samples for name, samples in dataset.splits.items() if role(name) in roles]
        return {label for samples in splits for label in samples.used_labels}

    trained = used("train") or used("trainval")
    return [dataset.classes[x] for x in sorted(used("val", "test") - trained)] if trained else []


def describe(report: Report) -> str:
    """Formats a report as text."""
    sections = []
    if report["splits"]:
        title = f"{report['source']}: {pluralise(len(report['classes']), 'class')}"
        if report["format"]:
            title += f", read as {report['format']}"
        sections += [[title], _format_table(report)]
    for title, found in findings_of(report).items():
        lines = [line for finding in found for line in _format_finding(*finding)]
        sections.append([f"{title}:", *lines] if lines else [])
    if report["errors"]:
        sections.append(["Refused:\n  " + format_errors(report["errors"])])
    return "\n\n".join("\n".join(section) for section in sections if section)


def findings_of(report: Report) -> dict[str, list[tuple[int, str, list[str]]]]:
    """Returns under each title the (count, meaning, places) of all but the refusals."""
    found = {
        title: [
            (count, meanings[kind], report["examples"][kind]) for kind, count in report[key].items()
        ]
        for title, key, meanings in (("Repaired", "repairs", REPAIRS), ("Noted", "notes", NOTES))
    }
    warnings = []
    for overlap in report["overlap"]:
        meaning = "images in both {} and {}, or nearly the same in both".format(*overlap["splits"])
        places = [*map("{} is {}".format, overlap["examples"], overlap["twins"])]
        warnings.append((overlap["images"], meaning, places))
    if classes := report["untrained_classes"]:
        warnings.append((len(classes), "classes with no example in training", classes))
    return found | {"Warnings": warnings}


def _format_finding(count: int, meaning: str, places: list[str]) -> list[str]:
    shown = places[:PLACES_SHOWN]
    if more := len(places) - len(shown):
        shown.append(f"... and {more:,} more, which `detect check` lists with --report or --json")
    return [f"  {count:>7,}  {meaning}", *(f"             {place}" for place in shown)]


def _format_table(report: Report) -> list[str]:
    splits = report["splits"].values()
    per_class = [split.get("images_per_class", split["boxes_per_class"]) for split in splits]
    rows = [["", *report["splits"]]]
    for key in ("images", "background", "boxes", "difficult", "crowd"):
        if any(split[key] for split in splits):
            rows.append([key, *(f"{split[key]:,}" for split in splits)])
    for name in report["classes"]:
        rows.append([f"  {name}", *(f"{counts[name]:,}" for counts in per_class)])
    first, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    return [f"  {row[0]:<{first}}" + "".join(map(str.rjust, row[1:], widths)) for row in rows]
