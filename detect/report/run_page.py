"""The page about one run."""

from collections.abc import Iterator

import numpy as np

from detect.metrics import METRICS, coco
from detect.metrics.diagnosis import BACKGROUND_IOU, THRESHOLDS
from detect.metrics.scores import HEADLINES, caveat
from detect.metrics.voc import IOU_THRESHOLD
from detect.report import charts, confusion, page, scenes
from detect.report.analysis import RECALLS, Analysis
from detect.report.markup import Html, tag
from detect.report.page import Section
from detect.report.record import Record

MAX_CURVES = 96
MISTAKES = {
    "wrong_class": ("Wrong class", "On an object of another class"),
    "poor_box": ("Poor box", f"The right class, at IoU {BACKGROUND_IOU} to {IOU_THRESHOLD}"),
    "duplicate": ("Duplicate", "On an object that a higher-scoring detection has matched"),
    "background": ("Background", "Any other false positive"),
    "missed": ("Missed", "An object with no detection on it, at any score"),
}
SWEEP_NAMES = {"precision": "precision", "recall": "recall", "f1": "F1"}


def render(run: Record) -> Html:
    """Renders the page, with every section that the run has data for."""
    sections = [Section("Training", "The logged values, by step.", page.grid(_training(run)))]
    sections.append(_classes(run))
    if analysis := run.analysis:
        if "threshold" in analysis:
            sections += [_curves(run, analysis), _mistakes(analysis)]
        sections += [_confusion(analysis), _worst(analysis)]
    about = "Examples from the first batch after augmentation, as the network saw them."
    gallery = scenes.gallery(run.batch, "batch") if run.batch else None
    sections.append(Section("Batch", about, gallery))
    rows = ((key, page.setting(value)) for key, value in sorted(run.settings.items()))
    about = "With every automatic choice resolved."
    sections.append(Section("Config", about, page.table(("Key", "Value"), rows, "settings")))
    return page.document("Training run", run.name, _lead(run), sections)


def _lead(run: Record) -> list[Html | None]:
    scores, analysis = run.scores, run.analysis
    sentences = [f"The model is {run.family}, after {run.progress} steps."]
    if run.final_scores is None:
        sentences.append("The run is unfinished, and its mistakes are analysed when it ends.")
    if run.best:
        sentences.append(f"The best on validation is step {run.best['step']:,}.")
    elif run.start_is_best:
        sentences.append("No step has beaten the starting model on validation.")
    if skipped := (run.series("skipped_steps")[1] or [0])[-1]:
        sentences.append(f"Steps that were not finite, and were skipped: {skipped:,}.")
    if scores["split"]:
        size = f" ({analysis['pictures']:,} images)" if analysis else ""
        sentences.append(f"Scored on {scores['split']}{size}, by {METRICS[scores['metric']]}.")
        sentences += filter(None, [caveat(scores)])
    elif run.final_scores is not None:
        sentences.append("There were no validation or test images to score.")
    figures = {name: page.score(scores[key]) for key, name in HEADLINES.items() if key in scores}
    if analysis and "threshold" in analysis:
        figures["F1"] = page.score(analysis["at_threshold"]["f1"])
        figures["at threshold"] = f"{analysis['threshold']:.2f}"
    stats = [page.score(None if value < 0 else value) for value in scores.get("stats", ())]
    coco_table = page.table(coco.STATS, [stats], "stats") if stats else None
    return [page.paragraph(" ".join(sentences)), page.tiles(figures), coco_table]


def _training(run: Record) -> Iterator[Html | None]:
    scores = {name: run.series(key) for key, name in HEADLINES.items()}
    yield charts.lines("Scores on validation", _nonzero_series(scores), "Step", charts.UNIT)
    totals = {"training": run.series("loss"), "validation": run.series("eval_loss")}
    yield charts.lines("Loss", totals, "Step")

    # Keys that are in every entry come from training, and the others from evaluations.
    first = run.log[0] if run.log else {}
    keys = [key for key in first if all(key in entry for entry in run.log)]
    keys = [
        key for key in keys if key not in ("step", "loss", "eval_loss", "best_step", *HEADLINES)
    ]
    numbers = _nonzero_series({key.replace("_", " "): run.series(key) for key in keys})
    terms = {name: values for name, values in numbers.items() if name.endswith(" loss")}
    yield charts.lines("Loss terms", terms, "Step")
    for name, values in numbers.items():
        if name not in terms:
            yield charts.lines(name.capitalize(), {name.capitalize(): values}, "Step")


def _nonzero_series(series: charts.Series) -> charts.Series:
    """Returns the series that have at least one number other than 0."""
    return {
        name: (steps, values)
        for name, (steps, values) in series.items()
        if any(isinstance(value, int | float) and value for value in values)
    }


def _classes(run: Record) -> Section:
    precisions, analysis = run.scores.get("per_class", {}), run.analysis
    if not analysis:
        rows = ((name, page.bar(precisions[name])) for name in weakest_first(precisions))
        return Section("Classes", "Lowest score first.", page.table(("Class", "AP"), rows))

    classes = analysis["classes"]
    true, predicted, correct = confusion.totals(_confusions(analysis), len(classes))
    labels = {name: label for label, name in enumerate(classes)}

    def accuracy(name: str, totals: np.ndarray) -> float | None:
        return correct[labels[name]] / totals[labels[name]] if totals[labels[name]] else None

    if "threshold" in analysis:
        head, scores = ["Class", "AP", "Objects", "Precision", "Recall"], precisions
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


def _curves(run: Record, analysis: Analysis) -> Section:
    precisions, curves = run.scores["per_class"], analysis["curves"]
    names = [name for name in weakest_first(precisions) if name in curves]
    figures = (
        charts.curve(name, page.score(precisions[name]), RECALLS, [curves[name]])
        for name in names[:MAX_CURVES]
    )
    about = f"{about_curves(len(names))} Next to each name is its AP by the run's metric."
    return Section("Precision and recall", about, page.grid(figures, "curves"))


def about_curves(count: int) -> str:
    """Returns the text that explains the curves of `count` classes."""
    text = f"Precision (y) against recall (x), both from 0 to 1, at IoU {IOU_THRESHOLD}."
    if count > MAX_CURVES:
        text += f" These are the {MAX_CURVES} weakest of {count:,} classes."
    return text


def _mistakes(analysis: Analysis) -> Section:
    threshold, at, gains = analysis["threshold"], analysis["at_threshold"], analysis["losses"]
    series = {name: (THRESHOLDS, analysis["sweep"][key]) for key, name in SWEEP_NAMES.items()}
    chart = charts.lines("By score threshold", series, "Threshold", charts.UNIT, rule=threshold)
    largest = max(gains.values()) or 1
    rows = (
        ((name, tag("small", meaning)), page.bar(gains[key] / largest, f"{gains[key]:+.3f}"))
        for key, (name, meaning) in MISTAKES.items()
    )
    about = (
        "The threshold is the one with the best F1 on validation, or else the default: ",
        tag("code", f"--threshold={threshold:.2f}"),
        f", where precision is {page.score(at['precision'])} and recall {page.score(at['recall'])}."
        f" The table gives the gain in mAP at IoU {IOU_THRESHOLD} from fixing one type of mistake "
        "alone, so its rows need not add up to all that is lost.",
    )
    table = page.table(("Where mAP is lost", "Gain if fixed"), rows)
    return Section("Mistakes", about, page.grid([chart, table], "halves"))


def _confusion(analysis: Analysis) -> Section:
    pairs, classes = _confusions(analysis), analysis["classes"]
    about = "Each cell is shaded by its share of the row."
    if "threshold" in analysis:
        about += (
            f" At the threshold {analysis['threshold']:.2f}, an undetected object is in "
            "the last column, and a detection that is paired with no object is in the last row."
        )
    parts = [confusion.matrix(pairs, classes), confusion.most_confused(pairs, classes)]
    return Section("Confusion", about, page.grid(parts, "beside") if len(pairs) else None)


def _confusions(analysis: Analysis) -> np.ndarray:
    return np.array(analysis["confusions"], int).reshape(-1, 3)


def _worst(analysis: Analysis) -> Section:
    about = "The wrong predictions with the highest scores."
    if "threshold" in analysis:
        about = (
            "The images with most mistakes: ground truth on the left, and detections above "
            f"{analysis['threshold']:.2f} on the right. Blue is correct, orange is undetected "
            "or a false positive, and grey is ignored. Hover over a box to see its match."
        )
    worst = analysis["worst"]
    return Section("Worst images", about, scenes.gallery(worst, "worst") if worst else None)
