"""The page about one run."""

import shlex
from collections.abc import Iterator

from detect.metrics.scores import HEADLINES, headlines
from detect.report import advice, charts, evaluation_page, page, scenes
from detect.report.markup import Html, tag
from detect.report.page import Section
from detect.report.record import Record

ENDINGS = {
    None: "The run is unfinished: it is still going, or it was killed.",
    "stopped": "The run is unfinished: it was stopped, and its own command resumes it.",
    "diverged": "The run diverged, and is unfinished.",
    "failed": "The run failed, and is unfinished.",
}


def render(run: Record) -> Html:
    """Renders the page, with every section that the run has data for."""
    first, *others = evaluation_page.sections(run.scores, run.analysis, _on_progress(run))
    training = Section("Training", "The logged values, by step.", page.grid(_training(run)))
    sections = [first, training, *others]
    about = "Examples from the first batch after augmentation, as the network saw them."
    gallery = scenes.gallery(run.batch, "batch") if run.batch else None
    sections.append(Section("Batch", about, gallery))
    rows = ((key, page.setting(value)) for key, value in sorted(run.settings.items()))
    about = "With every automatic choice resolved."
    sections.append(Section("Config", about, page.table(("Key", "Value"), rows, "settings")))
    return page.document("Training run", run.name, _lead(run), sections)


def _lead(run: Record) -> list[Html | None]:
    if run.final_scores is None:
        sentences = [ENDINGS[run.ending]]
    elif run.ended_early:
        sentences = ["The run ended early, with no better score for train.patience."]
    else:
        sentences = ["The run has finished."]
    sentences.append(f"Its family is {run.family}, and it has taken {run.progress} steps.")
    if run.best:
        sentences.append(f"Its model is that of step {run.best['step']:,}, the best on validation.")
    elif run.start_is_best:
        sentences.append("No step has beaten the starting model on validation.")
    if skipped := (run.series("skipped_steps")[1] or [0])[-1]:
        sentences.append(f"Steps that were not finite, and were skipped: {skipped:,}.")
    if run.final_scores is not None and not run.scores["split"]:
        sentences.append("There were no validation or test images to score.")
    lead = [page.paragraph(" ".join(sentences)), tag("pre", run.error) if run.error else None]
    if not run.scores["split"]:
        return lead
    has_tree = bool(run.settings.get("model.tree.parents"))
    classes = list(run.scores.get("per_class", ())) if has_tree else None
    flags = {"image-size": run.settings["eval.image_size"], "classes": classes}
    command = advice.predict_command("RUN", run.scores, run.threshold, flags, run.trust)
    return [*lead, *evaluation_page.lead(run.scores, run.analysis, command)]


def _on_progress(run: Record) -> list[Html]:
    if run.final_scores is None or not (scores := run.series(run.headline)[1]):
        return []
    known = [x for x in scores if x is not None]
    if run.ended_early:
        return [advice.on_progress(known, None)]
    unit = next((x for x in ("minutes", "epochs") if run.settings[f"train.{x}"]), "steps")
    flag = "--config.train.steps" if unit == "steps" else f"--{unit}"
    longer = f"{flag}={2 * run.settings[f'train.{unit}']:.10g}"
    trust = (f"--trust={module}" for module in run.trust)
    command = shlex.join(["detect", "train", "--workdir=RUN", longer, *trust])
    return [advice.on_progress(known, command)]


def _training(run: Record) -> Iterator[Html | None]:
    scores = {name: run.series(key) for key, name in headlines(run.scores).items()}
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
