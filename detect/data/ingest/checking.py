"""The report on a data set: what was read, repaired, noticed and refused."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from detect.common.text import pluralise
from detect.data.duplicates import shared_images
from detect.data.ingest.findings import EXAMPLES, NOTES, REPAIRS, list_errors
from detect.data.ingest.reading import Refused, read
from detect.data.names import role
from detect.data.samples import Dataset, Samples

Report = dict[str, Any]


def inspect(source: str | Path, **options: Any) -> Report:
    """Reads a source with the options of `read`, and reports refusals in place of raising them."""
    try:
        return check(read(source, **options))
    except Refused as refusal:
        return check(refusal.dataset)


def check(dataset: Dataset) -> Report:
    """The report as plain JSON. Counts are after repairs, and include difficult boxes."""
    findings = dataset.findings
    return {
        "source": dataset.source,
        "format": dataset.format,
        "classes": list(dataset.classes),
        "splits": {name: _summary(samples) for name, samples in dataset.splits.items()},
        "repairs": findings.repairs,
        "notes": findings.notes,
        "examples": findings.examples,
        "overlap": _overlaps(dataset.splits),
        "untrained_classes": _untrained_classes(dataset),
        "errors": findings.errors,
    }


def _counts(samples: Samples, labels: np.ndarray) -> dict[str, int]:
    counts = np.bincount(labels[labels >= 0], minlength=len(samples.classes))
    return dict(zip(samples.classes, counts.tolist(), strict=True))


def _summary(samples: Samples) -> Report:
    labelled = samples.image_labels >= 0
    summary = {
        "images": len(samples),
        "boxes": len(samples.boxes),
        "boxes_per_class": _counts(samples, samples.labels),
        "background": int(((np.diff(samples.offsets) == 0) & ~labelled).sum()),
        "difficult": int(samples.difficult.sum()),
        "crowd": int(samples.crowd.sum()),
        "most_boxes": int(np.diff(samples.offsets).max(initial=0)),
    }
    if labelled.any():
        summary["images_per_class"] = _counts(samples, samples.image_labels)
    return summary


def _overlaps(splits: Mapping[str, Samples]) -> list[Report]:
    """Shared images, between splits that are meant to be apart."""
    found = []
    for first, second in combinations(filter(role, splits), 2):
        roles = {role(first), role(second)}
        if len(roles) == 2 and ("trainval" not in roles or "test" in roles):
            rows = shared_images(splits[first], splits[second])
            names = splits[second].pictures or splits[second].ids
            if len(rows):
                examples = [str(names[row]) for row in rows[:EXAMPLES]]
                found.append({"splits": [first, second], "images": len(rows), "examples": examples})
    return found


def _untrained_classes(dataset: Dataset) -> list[str]:
    """The classes that validation or test has and training lacks."""

    def used(*roles: str) -> set[int]:
        splits = [samples for name, samples in dataset.splits.items() if role(name) in roles]
        return {int(x) for s in splits for x in np.union1d(s.labels, s.image_labels) if x >= 0}

    trained = used("train") or used("trainval")
    return [dataset.classes[x] for x in sorted(used("val", "test") - trained)] if trained else []


def describe(report: Report) -> str:
    """A report as text for people."""
    sections = []
    if report["splits"]:
        title = f"{report['source']}: {pluralise(len(report['classes']), 'class')}"
        sections.append([title + (f", read as {report['format']}" if report["format"] else "")])
        sections.append(_table(report))
    for title, key, meanings in (("Repaired:", "repairs", REPAIRS), ("Noted:", "notes", NOTES)):
        lines = []
        for kind, count in report[key].items():
            lines += _finding(count, meanings[kind], report["examples"][kind])
        sections.append([title, *lines] if lines else [])
    lines = []
    for overlap in report["overlap"]:
        meaning = "images in both {} and {}, which flatters scores".format(*overlap["splits"])
        lines += _finding(overlap["images"], meaning, overlap["examples"])
    if classes := report["untrained_classes"]:
        lines += _finding(len(classes), "classes with no example in training", classes)
    sections.append(["Warnings:", *lines] if lines else [])
    sections.append(["Refused:\n  " + list_errors(report["errors"])] if report["errors"] else [])
    return "\n\n".join("\n".join(section) for section in sections if section)


def _finding(count: int, meaning: str, examples: list[str]) -> list[str]:
    return [f"  {count:>7,}  {meaning}", *(f"             {example}" for example in examples)]


def _table(report: Report) -> list[str]:
    splits = report["splits"].values()
    per_class = [split.get("images_per_class", split["boxes_per_class"]) for split in splits]
    totals = ("images", "background", "boxes", "difficult", "crowd")
    counts = [(key, [split[key] for split in splits]) for key in totals]
    counts = [(key, values) for key, values in counts if any(values)]
    counts += [(f"  {name}", [found[name] for found in per_class]) for name in report["classes"]]
    rows = [["", *report["splits"]], *([key, *(f"{n:,}" for n in ns)] for key, ns in counts)]
    first, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    return [f"  {row[0]:<{first}}" + "".join(map(str.rjust, row[1:], widths)) for row in rows]
