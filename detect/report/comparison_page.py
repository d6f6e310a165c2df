"""The page that compares several runs."""

import itertools
from collections.abc import Sequence
from statistics import fmean

from detect.common.text import pluralise
from detect.metrics.scores import HEADLINES, caveat, headlines
from detect.metrics.voc import IOU_THRESHOLD
from detect.report import charts, page
from detect.report.analysis import RECALLS
from detect.report.evaluation_page import MAX_CURVES, MISTAKES, about_curves, weakest_first
from detect.report.markup import Html
from detect.report.page import Section
from detect.report.record import Record

CHARTS = {
    "map": "mAP on validation",
    "top1": "Top-1 on validation",
    "loss": "Training loss",
    "eval_loss": "Validation loss",
    "learning_rate": "Learning rate",
    "images_per_second": "Images per second",
}
AT_THRESHOLD = ("precision_at_threshold", "recall_at_threshold", "threshold")
ABSENT = "(not set)"


def render(runs: Sequence[Record]) -> Html:
    """Renders the runs side by side. Their names must differ."""
    figures = []
    for key, title in CHARTS.items():
        series = {run.name: run.series(key) for run in runs}
        y_axis = charts.UNIT if key in HEADLINES else None
        figures.append(charts.lines(title, series, "Step", y_axis))
    sections = [
        _scores(runs),
        _differences(runs),
        Section("Training", "The logged values, by step.", page.grid(figures)),
        *_classes(runs),
        _mistakes(runs),
    ]
    lead = charts.legend([run.name for run in runs])
    return page.document("Comparison", pluralise(len(runs), "run"), lead, sections)


def _scores(runs: Sequence[Record]) -> Section:
    keys = [key for key in HEADLINES if any(key in headlines(run.scores) for run in runs)]
    keys = [key for key in keys if key != "recall"]
    head = [
        "Run",
        *(HEADLINES[key] for key in keys),
        "Precision",
        "Recall",
        "At threshold",
        "Model",
        "Steps",
        "Split",
        "Metric",
    ]
    rows = []
    for run in runs:
        bars = [page.bar(run.scores.get(key)) for key in keys]
        split, metric = run.scores["split"] or "none", run.settings["eval.metric"]
        at = [page.score(run.scores.get(key)) for key in AT_THRESHOLD]
        rows.append([run.name, *bars, *at, run.family, run.progress, split, metric])
    protocols = {
        (run.scores["metric"], run.settings.get(f"dataset.{split}"))
        for run in runs
        if (split := run.scores["split"])
    }
    about = "An unfinished run shows its best validation scores so far."
    if len(protocols) > 1:
        about = f"These come from different images or metrics, and do not rank the runs. {about}"
    about += "".join(f" {run.name}: {caveat(run.scores)}" for run in runs if caveat(run.scores))
    return Section("Scores", about, page.table(head, rows, "numbers cards"))


def _differences(runs: Sequence[Record]) -> Section:
    keys = sorted({key for run in runs for key in run.settings})
    values = {key: [run.settings.get(key, ABSENT) for run in runs] for key in keys}
    rows = (
        [key, *map(page.setting, row)]
        for key, row in values.items()
        if any(value != row[0] for value in row)
    )
    table = page.table(["Key", *(run.name for run in runs)], rows, "settings")
    about = "The config keys, data and versions that differ."
    return Section("Differences", about, table or page.paragraph("There are none."))


def _classes(runs: Sequence[Record]) -> list[Section]:
    by_run = [run.scores.get("per_class", {}) for run in runs]
    by_class = {name: [aps.get(name) for aps in by_run] for name in itertools.chain(*by_run)}
    present = {name: [ap for ap in aps if ap is not None] for name, aps in by_class.items()}
    names = weakest_first({name: fmean(aps) for name, aps in present.items() if aps})
    rows = ([name, *map(page.bar, by_class[name])] for name in names)
    table = page.table(["Class", *(run.name for run in runs)], rows)

    curves = [run.analysis.get("curves", {}) if run.analysis else {} for run in runs]
    drawn = [name for name in names if any(name in run_curves for run_curves in curves)]
    figures = (
        charts.curve(name, "", RECALLS, [run_curves.get(name) for run_curves in curves])
        for name in drawn[:MAX_CURVES]
    )
    content = charts.legend([run.name for run in runs]), page.grid(figures, "curves")
    return [
        Section("Classes", "Each class's AP, by its run's metric, lowest first.", table),
        Section("Precision and recall", about_curves(len(drawn)), content if drawn else None),
    ]


def _mistakes(runs: Sequence[Record]) -> Section:
    head = [
        "Run",
        *(name for name, _ in MISTAKES.values()),
    ]
    rows = [
        [run.name, *(f"{run.analysis['losses'][key]:+.3f}" for key in MISTAKES)]
        for run in runs
        if run.analysis and "losses" in run.analysis
    ]
    about = f"The gain in mAP at IoU {IOU_THRESHOLD} from fixing one type of mistake alone."
    return Section("Mistakes", about, page.table(head, rows, "numbers cards"))
