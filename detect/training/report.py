"""Gathers what the report on a run shows, and writes its page."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect.assemble.config import Config, flatten
from detect.assemble.objective import augment_batch
from detect.common import gcs, pytrees
from detect.common.files import refusing_damage
from detect.data import Results, Samples
from detect.engine import devices
from detect.engine.step import example_keys
from detect.errors import UserError
from detect.inference.runtime import DEFAULT_THRESHOLD
from detect.metrics.diagnosis import Diagnosis
from detect.metrics.tree import flatten_tree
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


def write_final_report(
    run: RunDirectory,
    config: Config,
    scores: dict[str, Any],
    scored: Mapping[str, tuple[Samples, Results]],
    batch: list[Scene],
) -> None:
    """Analyses the final scoring of a run that is ending, and writes its page.

    `scored` has the results by split. Only validation may choose the threshold.
    """
    if tree := config["model"].get("tree"):
        scored = {split: flatten_tree(*pair, tree) for split, pair in scored.items()}
    analysis, threshold = None, DEFAULT_THRESHOLD
    if "validation" in scored and scores["metric"] != "top1":
        threshold = Diagnosis.of(*scored["validation"]).best_threshold()
    if scored:
        analysis = analyse(scores["metric"], *scored[scores["split"]], threshold)
    run.write_analysis({"steps": config["train"]["steps"], "analysis": analysis, "batch": batch})
    with refusing_damage(f"A file of {run.location}"):
        run.write_page(run_page.render(_read(run, _folder_name(run.path), scores)))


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
        content = run_page.render(_read(run, _folder_name(location)))
    if out or gcs.url_of(location):
        page.save(out := out or Path(PAGE_FILE), content)
        return out
    run.write_page(content)
    return run.path / PAGE_FILE


def render_comparison(locations: Sequence[Path]) -> Html:
    """Builds the page that compares runs."""
    names = [_folder_name(location) for location in locations]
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
    is_current = scores is not None and stored.get("steps") == steps  # A run can be extended.
    provenance = {"dataset": record.dataset, "environment": record.environment}
    return Record(
        name=name,
        settings=flatten(record.config | provenance),
        log=run.read_metrics(),
        final_scores=scores,
        analysis=stored["analysis"] if is_current else None,
        batch=stored.get("batch", []),
    )


def _folder_name(workdir: Path) -> str:
    """Returns the last part of a path, also when that is given as a dot."""
    return Path(os.path.abspath(workdir)).name  # noqa: PTH100 - `resolve` would follow links.
