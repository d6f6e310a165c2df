"""The page about a model's scores and mistakes on one split. A run's page has the same parts."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from detect.common.text import pluralise
from detect.metrics import METRICS, coco
from detect.metrics.diagnosis import BACKGROUND_IOU, THRESHOLDS
from detect.metrics.scores import caveat, leading
from detect.metrics.voc import IOU_THRESHOLD
from detect.report import advice, charts, confusion, page, scenes
from detect.report.analysis import RECALLS, Analysis
from detect.report.markup import Html, tag
from detect.report.page import Section

Scores = dict[str, Any]

KIND = "Evaluation"
MAX_CURVES = 96
MISTAKES = {
    "wrong_class": ("Wrong class", "On an object of another class"),
    "poor_box": ("Poor box", f"The right class, at IoU {BACKGROUND_IOU} to {IOU_THRESHOLD}"),
    "duplicate": ("Duplicate", "On an object that a higher-scoring detection has matched"),
    "background": ("Background", "Any other false positive"),
    "missed": ("Missed", "An object with no detection on it, at any score"),
}
SWEEP_NAMES = {"precision": "precision", "recall": "recall", "f1": "F1"}


def render(title: str, scores: Scores, analysis: Analysis, command: str | None) -> Html:
    """Renders the page. `command` is the one that gives these detections."""
    return page.document(KIND, title, lead(scores, analysis, command), sections(scores, analysis))


def lead(scores: Scores, analysis: Analysis | None, command: str | None) -> list[Html | None]:
    """Builds the headline figures, and says what they are of."""
    size = f" ({pluralise(analysis['pictures'], 'image')})" if analysis else ""
    sentences = [f"Scored on {scores['split']}{size}, by {METRICS[scores['metric']]}."]
    if left_out := scores.get("left_out"):
        sentences.append(f"Left out, as trained on: {pluralise(left_out, 'image')}.")
    if is_of_command := "threshold" in scores and command:
        sentences.append(f"Precision and recall, at IoU {IOU_THRESHOLD}, are those of:")
    figures = {title: page.score(value) for title, value in leading(scores).items()}
    return [
        page.tiles(figures),
        page.paragraph(caveat(scores)) if caveat(scores) else None,
        page.paragraph(" ".join(sentences), " ", tag("code", command) if is_of_command else None),
    ]


def sections(scores: Scores, analysis: Analysis | None, first: Iterable[Any] = ()) -> list[Section]:
    """Builds all that there is data for. `first` is advice that comes before that on mistakes."""
    steps = [tag("li", x) for x in (*first, *(advice.on_mistakes(analysis) if analysis else ()))]
    built = [Section("Next", "What to try.", tag("ul", steps) if steps else None)]
    built.append(_classes(scores, analysis))
    if analysis:
        shared = [_confusion(analysis), _worst(analysis)]
        is_detector = "threshold" in analysis
        built += (
            [_mistakes(analysis), *shared, _curves(scores, analysis)] if is_detector else shared
        )
    stats = zip(coco.STATS, scores.get("stats", ()), strict=False)
    figures = {name: page.score(None if value < 0 else value) for name, value in stats}
    about = "AR is the recall with so many detections in an image."
    return [*built, Section("COCO", about, page.tiles(figures) if figures else None)]


def _classes(all_scores: Scores, analysis: Analysis | None) -> Section:
    precisions = all_scores.get("per_class", {})
    title = "AP" if all_scores.get("metric") == "coco" else f"AP at IoU {IOU_THRESHOLD}"
    if not analysis:
        rows = ((name, page.bar(precisions[name])) for name in weakest_first(precisions))
        return Section("Classes", "Lowest score first.", page.table(("Class", title), rows))

    classes = analysis["classes"]
    true, predicted, correct = confusion.totals(confusion.pairs(analysis), len(classes))
    labels = {name: label for label, name in enumerate(classes)}

    def accuracy(name: str, totals: np.ndarray) -> float | None:
        return correct[labels[name]] / totals[labels[name]] if totals[labels[name]] else None

    if "threshold" in analysis:
        head, scores = ["Class", title, "Objects", "Precision", "Recall"], precisions
        about = f"Precision and recall are at the threshold {analysis['threshold']:.2f}."
    else:
        head, about = ["Class", "Top-1", "Images", "Precision"], ""
        scores = {name: accuracy(name, true) for name in classes}
    cells = []
    for name in weakest_first(scores):
        precision, recall = page.score(accuracy(name, predicted)), page.score(accuracy(name, true))
        row = [name, page.bar(scores[name]), f"{true[labels[name]]:,}", precision, recall]
        cells.append(row[: len(head)])  # A classifier's table has no recall column.
    return Section("Classes", f"Lowest score first. {about}", page.table(head, cells))


def weakest_first(scores: dict[str, float | None]) -> list[str]:
    """Returns the names by ascending score, followed by those that have none."""
    return sorted(scores, key=lambda name: (scores[name] is None, scores[name]))


def _curves(scores: Scores, analysis: Analysis) -> Section:
    precisions, curves = scores["per_class"], analysis["curves"]
    names = [name for name in weakest_first(precisions) if name in curves]
    figures = (
        charts.curve(name, page.score(precisions[name]), RECALLS, [curves[name]])
        for name in names[:MAX_CURVES]
    )
    about = f"{about_curves(len(names))} Next to each name is its AP by the page's metric."
    return Section("Precision and recall", about, page.grid(figures, "curves"))


def about_curves(count: int) -> str:
    """Returns the text that explains the curves of `count` classes."""
    text = f"Precision (y) against recall (x), both from 0 to 1, at IoU {IOU_THRESHOLD}."
    if count > MAX_CURVES:
        text += f" These are the {MAX_CURVES} weakest of {count:,} classes."
    return text


def _mistakes(analysis: Analysis) -> Section:
    threshold, gains = analysis["threshold"], analysis["losses"]
    series = {name: (THRESHOLDS, analysis["sweep"][key]) for key, name in SWEEP_NAMES.items()}
    chart = charts.lines("By score threshold", series, "Threshold", charts.UNIT, rule=threshold)
    largest = max(gains.values()) or 1
    rows = (
        ((name, tag("small", meaning)), page.bar(gains[key] / largest, f"{gains[key]:+.3f}"))
        for key, (name, meaning) in MISTAKES.items()
    )
    about = (
        f"The dashed line is the threshold, {threshold:g}. The table gives the gain in mAP at IoU "
        f"{IOU_THRESHOLD} from fixing one type of mistake alone, so its rows need not add up to "
        "all that is lost."
    )
    table = page.table(("Where mAP is lost", "Gain if fixed"), rows)
    return Section("Mistakes", about, page.grid([chart, table], "halves"))


def _confusion(analysis: Analysis) -> Section:
    pairs, classes = confusion.pairs(analysis), analysis["classes"]
    about = "Columns have the numbers of the rows. Each cell is shaded by its share of its row."
    if "threshold" in analysis:
        about += (
            f" At the threshold {analysis['threshold']:.2f}, an undetected object is in "
            "the first column, and a detection that is paired with no object is in the first row."
        )
    parts = [confusion.most_confused(pairs, classes), confusion.matrix(pairs, classes)]
    return Section("Confusion", about, page.grid(parts, "beside") if len(pairs) else None)


def _worst(analysis: Analysis) -> Section:
    about = "The wrong predictions with the highest scores."
    if "threshold" in analysis:
        about = (
            "The images with most mistakes: first the ground truth, then the detections above "
            f"{analysis['threshold']:.2f}. Blue is correct, orange is undetected "
            "or a false positive, and grey is ignored. Hover over a box to see its match."
        )
    worst = analysis["worst"]
    return Section("Worst images", about, scenes.gallery(worst, "worst") if worst else None)
