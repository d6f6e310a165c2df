"""Gathers what the report on a run shows, and writes its page."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect.assemble.config import Config, flatten
from detect.assemble.objective import augment_batch
from detect.common import components, gcs, pytrees
from detect.common.files import refusing_damage
from detect.data import Results, Samples, Splits
from detect.engine import devices
from detect.engine.step import example_keys
from detect.engine.writers import Entry, Writer
from detect.errors import Damaged, Diverged, Stopped, UserError
from detect.inference.evaluator import Evaluator
from detect.report import comparison_page, page, run_page, scenes
from detect.report.analysis import analyse
from detect.report.markup import Html
from detect.report.record import Record
from detect.report.scenes import Scene
from detect.structures import Example, Targets, Task, Tree
from detect.training.workdir import PAGE_FILE, RECORD_FILE, RunDirectory

COMPARISON_FILE = "comparison.html"
EXAMPLES_SHOWN = 8


def first_batch(config: Config, task: Task) -> list[Scene]:
    """Draws the first examples of the first batch, as the network saw them."""
    section, classes = config["train"], config["model"]["classes"]
    positions = devices.local_positions(section["batch_size"], section["micro_batches"])
    positions = positions.reshape(len(positions), 1, -1)[..., :EXAMPLES_SHOWN]
    examples = jax.tree.map(
        lambda x: np.asarray(x).reshape(-1, *x.shape[3:])[:EXAMPLES_SHOWN], task.batch(0, positions)
    )
    names = task.describe(0, positions) if task.describe else [""] * positions.size

    @jax.jit
    def augment(seed: Tree, positions: Tree, examples: Example) -> tuple[Tree, Targets]:
        keys = example_keys(seed, 0, positions)
        images, targets, _ = augment_batch(config, keys, examples, task.size(0))
        return images.round().clip(0, 255).astype(np.uint8), targets

    augmented = augment(np.uint32(config["seed"]), positions.ravel()[:EXAMPLES_SHOWN], examples)
    drawn = []
    for (image, targets), name in zip(
        pytrees.unstack(jax.device_get(augmented)), names, strict=False
    ):
        marks = scenes.class_marks(
            targets.boxes[targets.mask], targets.labels[targets.mask], classes
        )
        label = classes[targets.image_label] if targets.image_label >= 0 else ""
        drawn.append(scenes.scene(image, name, label, marks))
    return drawn


@contextlib.contextmanager
def following(
    run: RunDirectory,
    config: Config,
    splits: Splits,
    evaluator: Evaluator,
    batch: Future[list[Scene]],
    workdir: Path,
    start: int,
) -> Iterator[Writer]:
    """A writer that renews the run's page at each evaluation, and says how the run ends."""
    stored = {}
    with contextlib.suppress(Damaged):  # It is about to be replaced.
        stored = run.read_analysis()
    state = {"best": stored.get("best"), "batch": stored.get("batch", [])}

    def write(entry: Entry) -> None:
        if entry.scores.get("best_step") == entry.step and splits.validation:
            scored = splits.validation, evaluator.latest_results, config["model"].get("tree")
            state["best"] = {"step": entry.step, "analysis": analyse(entry.scores, *scored)}
        if (
            entry.scores
            or entry.step == start + 1
            or entry.step % config["train"]["checkpoint_every"] == 0
        ):
            state["batch"] = batch.result()
            _write(run, state)

    _write(run, state)
    try:
        yield write
    except BaseException as error:
        is_stop = isinstance(error, Stopped | KeyboardInterrupt)
        ending = "stopped" if is_stop else "diverged" if isinstance(error, Diverged) else "failed"
        with contextlib.suppress(OSError):  # The disk may be full.
            _write(run, state | {"ending": ending, "error": None if is_stop else str(error)})
        raise


def write_final_report(
    run: RunDirectory,
    config: Config,
    scores: dict[str, Any],
    scored: tuple[Samples, Results] | None,
    batch: list[Scene],
) -> None:
    """Analyses the final scoring of a run that is ending, and writes its page."""
    analysis = scored and analyse(scores, *scored, config["model"].get("tree"))
    state = {"steps": config["train"]["steps"], "analysis": analysis, "batch": batch}
    _write(run, state | {"best": run.read_analysis().get("best")}, scores)  # It may be extended.


def _write(run: RunDirectory, state: dict[str, Any], scores: dict[str, Any] | None = None) -> None:
    run.write_analysis(state)
    with refusing_damage(f"A file of {run.location}"):
        run.write_page(run_page.render(_read(run, run.name, scores)))


def write_report(locations: Sequence[Path], out: Path | None = None) -> Path:
    """Writes the page of one run, or the comparison of several, and returns its path.

    By default one run's page goes in its directory, unless that is on a bucket.
    """
    location, *others = dict.fromkeys(locations)
    if others:
        page.save(out := out or Path(COMPARISON_FILE), render_comparison([location, *others]))
        return out
    run = RunDirectory.for_reading(location)
    with refusing_damage(f"A file of {location}"):
        content = run_page.render(_read(run, RunDirectory(location).name))
    if out or gcs.url_of(location):
        page.save(out := out or Path(PAGE_FILE), content)
        return out
    run.write_page(content)
    return run.path / PAGE_FILE


def render_comparison(locations: Sequence[Path]) -> Html:
    """Builds the page that compares runs."""
    names = [RunDirectory(location).name for location in locations]
    if len(set(names)) < len(names):
        names = [gcs.url_of(location) or str(location) for location in locations]
    with refusing_damage(f"A file of {' or '.join(names)}"):
        runs = map(RunDirectory.for_reading, locations)
        return comparison_page.render(list(map(_read, runs, names)))


def _read(run: RunDirectory, name: str, scores: dict[str, Any] | None = None) -> Record:
    """Collects what the pages show. `scores` stand in for final ones that are not yet written."""
    if not (record := run.read_record()):
        raise UserError(f"{name} holds no {RECORD_FILE}. Give the workdir of a training run.")
    steps = record.config["train"]["steps"]
    scores, stored = scores or run.final_scores(steps), run.read_analysis()
    settings = flatten(
        record.config | {"dataset": record.dataset, "environment": record.environment}
    )
    if scores and (old := stored.get("analysis") or {}).get("at_threshold"):  # Of format version 1.
        at = {f"{name}_at_threshold": x for name, x in old["at_threshold"].items()}
        scores = scores | at | {"threshold": old["threshold"]}
    about_model = run.read_threshold(), components.untrusted_modules(record.config)
    shown = Record(
        name, settings, run.read_metrics(), scores, None, stored.get("batch", []), *about_model
    )
    if scores is not None:  # The analysis may be of the run before it was extended.
        analysis = stored["analysis"] if stored.get("steps") == steps else None
        return dataclasses.replace(shown, analysis=analysis)
    best = stored.get("best")
    analysis = (
        best["analysis"] if best and shown.best and best["step"] == shown.best["step"] else None
    )
    ending: dict[str, Any] = {key: stored.get(key) for key in ("ending", "error")}
    return dataclasses.replace(shown, analysis=analysis, **ending)
