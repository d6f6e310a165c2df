"""The page about one run."""

from collections.abc import Iterator

import numpy as np

from detect.metrics import METRICS, coco
from detect.metrics.diagnosis import NEAR, THRESHOLDS
from detect.metrics.scores import HEADLINES
from detect.metrics.voc import IOU_THRESHOLD
from detect.report import charts, confusion, page, scenes
from detect.report.analysis import RECALLS, Analysis
from detect.report.markup import Html, tag
from detect.report.page import Section
from detect.report.record import Record

MOST_CURVES = 96
MISTAKES = {
    "wrong_class": ("Wrong class", "On an object of another class"),
    "poor_box": ("Poor box", f"The right class, with an IoU from {NEAR} to {IOU_THRESHOLD}"),
    "duplicate": ("Duplicate", "On an object that a better detection has found"),
    "background": ("Background", "Any other false detection"),
    "missed": ("Missed", "An object that no detection is aimed at, however low its score"),
}
RATES = {"precision": "precision", "recall": "recall", "f1": "F1"}


def render(run: Record) -> Html:
    """The page, with as many of its sections as the run has the facts for."""
    sections = [Section("Training", "As logged, step by step.", page.grid(_training(run)))]
    sections.append(_classes(run))
    if analysis := run.analysis:
        if "threshold" in analysis:
            sections += [_curves(run, analysis), _mistakes(analysis)]
        sections += [_confusion(analysis), _worst(analysis)]
    about = "Examples from the first batch after augmentation, as the network saw them."
    sections.append(Section("Batch", about, run.batch and scenes.gallery(run.batch, "batch")))
    rows = ((key, page.setting(value)) for key, value in sorted(run.settings.items()))
    about = "With every automatic choice resolved."
    sections.append(Section("Config", about, page.table(("Key", "Value"), rows, "settings")))
    return page.document("Training run", run.name, _lead(run), sections)


def _lead(run: Record) -> list[Html | None]:
    scores, analysis = run.scores, run.analysis
    words = [f"The model is {run.family}, after {run.progress} steps."]
    if run.final_scores is None:
        words.append("The run is unfinished, and its mistakes are analysed when it ends.")
    if run.best:
        words.append(f"The best on validation is step {run.best['step']:,}.")
    if scores["split"]:
        size = f" ({analysis['pictures']:,} images)" if analysis else ""
        words.append(f"Scored on {scores['split']}{size}, by {METRICS[scores['metric']]}.")
    elif run.final_scores is not None:
        words.append("There were no validation or test images to score.")
    figures = {name: page.score(scores[key]) for key, name in HEADLINES.items() if key in scores}
    if analysis and "threshold" in analysis:
        figures["best F1"] = page.score(analysis["at_threshold"]["f1"])
        figures["at threshold"] = f"{analysis['threshold']:.2f}"
    stats = [page.score(None if value < 0 else value) for value in scores.get("stats", ())]
    twelve = page.table(coco.STATS, [stats], "stats") if stats else None
    return [page.paragraph(" ".join(words)), page.tiles(figures), twelve]


def _training(run: Record) -> Iterator[Html | None]:
    scores = {name: run.series(key) for key, name in HEADLINES.items()}
    yield charts.lines("Scores on validation", _logged(scores), "Step", charts.UNIT)
    totals = {"training": run.series("loss"), "validation": run.series("eval_loss")}
    yield charts.lines("Loss", totals, "Step")

    # What every entry holds is about training, and the rest comes from evaluations.
    keys = [key for key in (run.log or [{}])[0] if all(key in entry for entry in run.log)]
    keys = [key for key in keys if key not in ("step", "loss", "eval_loss", *HEADLINES)]
    numbers = _logged({key.replace("_", " "): run.series(key) for key in keys})
    terms = {name: values for name, values in numbers.items() if name.endswith(" loss")}
    yield charts.lines("Loss terms", terms, "Step")
    for name, values in numbers.items():
        if name not in terms:
            yield charts.lines(name.capitalize(), {name.capitalize(): values}, "Step")


def _logged(series: charts.Series) -> charts.Series:
    """The series that hold a real number, and not only as 0."""
    return {
        name: (steps, values)
        for name, (steps, values) in series.items()
        if any(isinstance(value, int | float) and value for value in values)
    }


def _classes(run: Record) -> Section:
    precisions, analysis = run.scores.get("per_class", {}), run.analysis
    if not analysis:
        rows = ((name, page.bar(precisions[name])) for name in weakest_first(precisions))
        return Section("Classes", "The weakest first.", page.table(("Class", "AP"), rows))

    classes = analysis["classes"]
    true, predicted, right = confusion.totals(_confusions(analysis), len(classes))
    labels = {name: label for label, name in enumerate(classes)}

    def rate(name: str, among: np.ndarray) -> float | None:
        return right[labels[name]] / among[labels[name]] if among[labels[name]] else None

    if "threshold" in analysis:
        head, merits = ["Class", "AP", "Objects", "Precision", "Recall"], precisions
        about = f"Precision and recall are at the threshold {analysis['threshold']:.2f}."
    else:
        head, about = ["Class", "Top-1", "Images", "Precision"], ""
        merits = {name: rate(name, true) for name in classes}
    cells = (
        [
            name,
            page.bar(merits[name]),
            f"{true[labels[name]]:,}",
            page.score(rate(name, predicted)),
            page.score(rate(name, true)),
        ][: len(head)]
        for name in weakest_first(merits)
    )
    return Section("Classes", f"The weakest first. {about}", page.table(head, cells))


def weakest_first(merits: dict[str, float | None]) -> list[str]:
    """The names by rising merit, and then those that have none."""
    return sorted(merits, key=lambda name: (merits[name] is None, merits[name]))


def _curves(run: Record, analysis: Analysis) -> Section:
    precisions, curves = run.scores["per_class"], analysis["curves"]
    names = [name for name in weakest_first(precisions) if name in curves]
    figures = (
        charts.curve(name, page.score(precisions[name]), RECALLS, [curves[name]])
        for name in names[:MOST_CURVES]
    )
    about = f"{about_curves(len(names))} Beside each name is its AP by the run's metric."
    return Section("Precision and recall", about, page.grid(figures, "curves"))


def about_curves(count: int) -> str:
    """How to read the curves of this many classes."""
    cut = f" These are the {MOST_CURVES} weakest of {count:,} classes." * (count > MOST_CURVES)
    return f"Precision (up) against recall (across), both from 0 to 1, at IoU {IOU_THRESHOLD}.{cut}"


def _mistakes(analysis: Analysis) -> Section:
    threshold, at, losses = analysis["threshold"], analysis["at_threshold"], analysis["losses"]
    series = {name: (THRESHOLDS, analysis["sweep"][key]) for key, name in RATES.items()}
    chart = charts.lines("By score threshold", series, "Threshold", charts.UNIT, rule=threshold)
    rows = (
        (
            (name, tag("small", meaning)),
            page.bar(losses[key] / (max(losses.values()) or 1), f"{losses[key]:+.3f}"),
        )
        for key, (name, meaning) in MISTAKES.items()
    )
    about = (
        "F1 is best with ",
        tag("code", f"--threshold={threshold:.2f}"),
        f", where precision is {page.score(at['precision'])} and recall {page.score(at['recall'])}."
        f" The table gives the gain in mAP at IoU {IOU_THRESHOLD} from mending one kind of mistake "
        "alone, so its rows need not add up to all that is lost.",
    )
    table = page.table(("Where mAP is lost", "Gain if mended"), rows)
    return Section("Mistakes", about, page.grid([chart, table], "halves"))


def _confusion(analysis: Analysis) -> Section:
    pairs, classes = _confusions(analysis), analysis["classes"]
    about = "Each cell is shaded by its share of the row."
    if "threshold" in analysis:
        about += (
            f" At the threshold {analysis['threshold']:.2f}, an object that nothing found is in "
            "the last column, and a detection with no object to itself is in the last row."
        )
    parts = [confusion.matrix(pairs, classes), confusion.commonest(pairs, classes)]
    return Section("Confusion", about, len(pairs) > 0 and page.grid(parts, "beside"))


def _confusions(analysis: Analysis) -> np.ndarray:
    return np.array(analysis["confusions"], int).reshape(-1, 3)


def _worst(analysis: Analysis) -> Section:
    about = "The wrong answers with the highest scores."
    if "threshold" in analysis:
        about = (
            "Those with most mistakes: the truth on the left, and on the right the detections "
            f"above {analysis['threshold']:.2f}. Blue is right, orange is not found or false, and "
            "grey does not count. Point at a box to see its verdict."
        )
    worst = analysis["worst"]
    return Section("Worst images", about, worst and scenes.gallery(worst, "worst"))
