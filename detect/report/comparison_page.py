"""The page that compares several runs."""

from collections.abc import Sequence
from statistics import fmean

from detect.common.text import pluralise
from detect.metrics.scores import HEADLINES
from detect.metrics.voc import IOU_THRESHOLD
from detect.report import charts, page
from detect.report.analysis import RECALLS
from detect.report.markup import Html
from detect.report.page import Section
from detect.report.record import Record
from detect.report.run_page import MISTAKES, MOST_CURVES, about_curves, weakest_first

CHARTS = {
    "map": "mAP on validation",
    "top1": "Top-1 on validation",
    "loss": "Training loss",
    "eval_loss": "Validation loss",
    "learning_rate": "Learning rate",
    "images_per_second": "Images per second",
}
ABSENT = "(not set)"


def render(runs: Sequence[Record]) -> Html:
    """The runs side by side. Their names must differ."""
    figures = (
        charts.lines(
            title,
            {run.name: run.series(key) for run in runs},
            "Step",
            charts.UNIT if key in HEADLINES else None,
        )
        for key, title in CHARTS.items()
    )
    sections = [
        _scores(runs),
        _differences(runs),
        Section("Training", "As logged, step by step.", page.grid(figures)),
        *_classes(runs),
        _mistakes(runs),
    ]
    lead = charts.legend([run.name for run in runs])
    return page.document("Comparison", pluralise(len(runs), "run"), lead, sections)


def _scores(runs: Sequence[Record]) -> Section:
    keys = [key for key in HEADLINES if any(key in run.scores for run in runs)]
    head = ["Run", *(HEADLINES[key] for key in keys), "Model", "Steps", "Split", "Metric"]
    rows = (
        [
            run.name,
            *(page.bar(run.scores.get(key)) for key in keys),
            run.family,
            run.progress,
            run.scores["split"] or "none",
            run.settings["eval.metric"],
        ]
        for run in runs
    )
    trials = {
        (run.scores["metric"], run.settings.get(f"dataset.{split}"))
        for run in runs
        if (split := run.scores["split"])
    }
    about = "An unfinished run has its best scores on validation so far."
    if len(trials) > 1:
        about = f"These come from different images or metrics, and do not rank the runs. {about}"
    return Section("Scores", about, page.table(head, rows))


def _differences(runs: Sequence[Record]) -> Section:
    keys = sorted({key for run in runs for key in run.settings})
    values = {key: [run.settings.get(key, ABSENT) for run in runs] for key in keys}
    rows = (
        [key, *map(page.setting, each)]
        for key, each in values.items()
        if any(value != each[0] for value in each)
    )
    table = page.table(["Key", *(run.name for run in runs)], rows, "settings")
    about = "The config keys, data and versions that differ."
    return Section("Differences", about, table or page.paragraph("There are none."))


def _classes(runs: Sequence[Record]) -> list[Section]:
    precisions = [run.scores.get("per_class", {}) for run in runs]
    known = {name: [own.get(name) for own in precisions] for one in precisions for name in one}
    present = {name: [ap for ap in each if ap is not None] for name, each in known.items()}
    names = weakest_first({name: fmean(each) for name, each in present.items() if each})
    rows = ([name, *map(page.bar, known[name])] for name in names)
    table = page.table(["Class", *(run.name for run in runs)], rows)

    curves = [run.analysis.get("curves", {}) if run.analysis else {} for run in runs]
    drawn = [name for name in names if any(name in own for own in curves)]
    figures = (
        charts.curve(name, "", RECALLS, [own.get(name) for own in curves])
        for name in drawn[:MOST_CURVES]
    )
    content = charts.legend([run.name for run in runs]), page.grid(figures, "curves")
    return [
        Section("Classes", "The AP of each, the weakest first.", table),
        Section("Precision and recall", about_curves(len(drawn)), content if drawn else None),
    ]


def _mistakes(runs: Sequence[Record]) -> Section:
    judged = {run.name: run.analysis for run in runs if run.analysis and "losses" in run.analysis}
    head = ["Run", *(name for name, _ in MISTAKES.values()), "Best F1", "At threshold"]
    rows = (
        [
            name,
            *(f"{analysis['losses'][key]:+.3f}" for key in MISTAKES),
            page.score(analysis["at_threshold"]["f1"]),
            f"{analysis['threshold']:.2f}",
        ]
        for name, analysis in judged.items()
    )
    about = f"The gain in mAP at IoU {IOU_THRESHOLD} from mending one kind of mistake alone."
    return Section("Mistakes", about, page.table(head, rows))
