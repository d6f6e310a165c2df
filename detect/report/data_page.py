"""The page about a data set."""

from pathlib import PurePath

import numpy as np

from detect.data import Dataset, Samples
from detect.data.ingest.checking import Report, findings_of
from detect.report import charts, page, scenes
from detect.report.markup import Html, join, tag
from detect.report.page import Section
from detect.report.scenes import Scene

EXAMPLES_PER_SPLIT = 8
PLACES_UNFOLDED = 12
COUNTS = {
    "images": "Images",
    "background": "Background",
    "boxes": "Boxes",
    "difficult": "Difficult",
    "crowd": "Crowd",
    "most_boxes": "Most in an image",
}
RATIOS = charts.Axis(2.0 ** np.arange(-3, 4), logarithmic=True)


def render(dataset: Dataset, report: Report, fit: str = "") -> Html:
    """Renders a data set and its `data.check` report. `fit` says how it suits a config."""
    splits = report["splits"]
    figures = {
        "classes": len(report["classes"]),
        "splits": len(splits),
        "repairs": sum(report["repairs"].values()),
        "refusals": len(report["errors"]),
    }
    read_as = f", read as {report['format']}" if report["format"] else None
    tiles = page.tiles({name: f"{count:,}" for name, count in figures.items()})
    lead = page.paragraph(report["source"], read_as), tiles
    findings = _findings(report) or page.paragraph("Nothing was repaired, noted or refused.")
    rows = ([name, *(f"{split[key]:,}" for key in COUNTS)] for name, split in splits.items())
    sections = [
        Section("Findings", "Counts below are after repairs.", findings),
        Section(
            "Splits",
            "A background image has no object.",
            page.table(["Split", *COUNTS.values()], rows, "numbers cards"),
        ),
        Section("Classes", "Boxes or labelled images, rarest class first.", _classes(report)),
        Section("Fit", "How the boxes suit the config.", tag("pre", fit) if fit else None),
    ]
    if dataset.splits:
        name = max(dataset.splits, key=lambda name: len(dataset.splits[name]))
        about = f"In {name}, the largest split."
        sections.append(Section("Sizes and positions", about, _shapes(dataset.splits[name])))
    galleries = []
    for index, (name, samples) in enumerate(dataset.splits.items()):
        if examples := _examples(samples):
            galleries += [tag("h3", name), scenes.gallery(examples, f"split{index}")]
    sections.append(Section("Examples", "Evenly spaced, as they were read.", galleries))
    title = PurePath(report["source"]).name or report["source"]
    return page.document("Data set", title, lead, sections)


def _findings(report: Report) -> Html:
    refusals = (
        [(len(errors), "reasons to refuse it", errors)] if (errors := report["errors"]) else []
    )
    parts: list[Html | None] = []
    for title, found in ({"Refused": refusals} | findings_of(report)).items():
        parts.append(tag("h3", title) if found else None)
        for count, meaning, places in found:
            summary = tag("summary", tag("b", f"{count:,}"), " ", meaning)
            is_open = "" if len(places) <= PLACES_UNFOLDED or title == "Refused" else None
            parts.append(tag("details", summary, tag("pre", "\n".join(places)), open=is_open))
    return join(parts)


def _classes(report: Report) -> Html | None:
    splits = report["splits"].values()
    counts = [split.get("images_per_class", split["boxes_per_class"]) for split in splits]
    names = sorted(report["classes"], key=lambda name: sum(split[name] for split in counts))
    columns = []
    for split in counts:
        largest = max(split.values(), default=0) or 1
        columns.append([page.bar(split[name] / largest, f"{split[name]:,}") for name in names])
    return page.table(["Class", *report["splits"]], zip(names, *columns, strict=True))


def _shapes(samples: Samples) -> Html | None:
    boxes, pixels = _normalised_boxes(samples), samples.boxes[:, 2:] - samples.boxes[:, :2]
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    xs, ys = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    counts = np.diff(samples.offsets)[samples.image_labels < 0]
    return page.grid(
        [
            charts.histogram("Box size", sides, "Square root of the relative area", charts.UNIT),
            charts.histogram("Box aspect ratio", np.divide(*pixels.T), "Width over height", RATIOS),
            charts.histogram("Boxes per image", counts, "Boxes"),
            charts.histogram("Box centre x", xs, "From left to right", charts.UNIT),
            charts.histogram("Box centre y", ys, "From top to bottom", charts.UNIT),
            charts.histogram("Image size", samples.sizes.max(axis=1), "Long side in pixels"),
        ]
    )


def _examples(samples: Samples) -> list[Scene]:
    def show(row: int) -> Scene | None:
        one = samples.take([row])
        label = one.classes[one.image_labels[0]] if one.image_labels[0] >= 0 else ""
        marks = scenes.class_marks(_normalised_boxes(one), one.labels, one.classes)
        return scenes.sample_scene(one, 0, label, marks)

    rows = np.linspace(0, len(samples) - 1, min(EXAMPLES_PER_SPLIT, len(samples))).astype(int)
    return [scene for row in rows if (scene := show(row))]


def _normalised_boxes(samples: Samples) -> np.ndarray:
    return samples.boxes / samples.sizes[samples.rows][:, [1, 0, 1, 0]]
