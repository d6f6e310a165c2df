"""The report on a run: what is gathered for it, and the files that it is kept in."""

import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect import buckets, components, hierarchy, runs
from detect.data import Samples
from detect.engine import devices
from detect.engine.logs import METRICS_FILE
from detect.engine.step import example_keys
from detect.errors import UserError
from detect.files import read_versioned, write_whole
from detect.inference import unstack
from detect.report import comparison, evidence, page, run_page, scenes
from detect.report.record import Record
from detect.report.scenes import Scene
from detect.results import Results
from detect.settings import Config, flatten
from detect.structures import Example, Targets, Task, Tree

FORMAT_VERSION = 1
PAGE_FILE = "report.html"
COMPARISON_FILE = "comparison.html"
EVIDENCE_FILE = "report.json"
EXAMPLES_SHOWN = 8


def augmented_batch(config: Config, task: Task) -> list[Scene]:
    """The first examples of the first batch, as the network saw them."""
    section, classes = config["train"], config["model"]["classes"]
    positions = devices.local_positions(section["batch_size"], section["micro_batches"])
    positions = positions.reshape(len(positions), 1, -1)[..., :EXAMPLES_SHOWN]
    examples = jax.tree.map(
        lambda x: np.asarray(x).reshape(-1, *x.shape[3:]), task.batch(0, positions)
    )
    dtype = devices.compute_dtype(section["precision"])
    augment = functools.partial(components.bind(config["augment"]), dtype=dtype)

    @jax.jit
    def seen(seed: Tree, position: Tree, example: Example) -> tuple[Tree, Targets]:
        augment_key, _ = jax.random.split(example_keys(seed, 0, position[None])[0])
        pixels, targets = augment(augment_key, example, task.size(0))
        return pixels.round().clip(0, 255).astype(np.uint8), targets

    def show(position: int, example: Example, name: str) -> Scene:
        pixels, targets = jax.device_get(seen(np.uint32(config["seed"]), position, example))
        boxes, labels, mask, image_label = targets
        marks = scenes.class_marks(boxes[mask], labels[mask], classes)
        return scenes.scene(pixels, name, classes[image_label] if image_label >= 0 else "", marks)

    names = task.describe(0, positions) if task.describe else [""] * positions.size
    return list(map(show, positions.ravel()[:EXAMPLES_SHOWN], unstack(examples), names))


def write_for_run(
    workdir: Path,
    config: Config,
    scores: dict[str, Any],
    samples: Samples | None,
    results: Results | None,
    batch: list[Scene] | None,
) -> None:
    """Writes the page of a run that is ending, and beside it what the page takes from the data."""
    analysis = None
    if samples is not None and results is not None:
        if tree := config["model"].get("tree"):
            samples, results = hierarchy.as_scored(samples, results, tree)
        analysis = evidence.analyse(scores["metric"], samples, results)
    stored = {
        "format_version": FORMAT_VERSION,
        "steps": config["train"]["steps"],
        "analysis": analysis,
        "batch": batch or [],
    }
    write_whole(workdir / EVIDENCE_FILE, json.dumps(stored).encode())
    page.save(workdir / PAGE_FILE, run_page.render(_read(workdir, _name(workdir), scores)))


def write(locations: Sequence[Path], out: Path | None = None) -> Path:
    """Writes the page of one run, or the comparison of several, and returns where it is.

    By default one run's page goes in its directory, unless that is on a bucket.
    """
    workdirs = {place: buckets.local(place, without="checkpoints") for place in locations}
    distinct = len({*map(_name, workdirs)}) == len(workdirs)
    records = [
        _read(workdir, _name(place) if distinct else buckets.url_of(place) or str(place))
        for place, workdir in workdirs.items()
    ]
    if len(records) > 1:
        out, content = out or Path(COMPARISON_FILE), comparison.render(records)
    else:
        home = Path() if buckets.url_of(locations[0]) else locations[0]
        out, content = out or home / PAGE_FILE, run_page.render(records[0])
    page.save(out, content)
    return out


def _read(workdir: Path, name: str, scores: dict[str, Any] | None = None) -> Record:
    """What a run directory holds. `scores` stand in for final ones that are not yet written."""
    if not (workdir / "config.json").exists():
        raise UserError(f"{name} holds no config.json. Give the workdir of a training run.")
    config = read_versioned(workdir / "config.json", runs.FORMAT_VERSION)
    del config["format_version"], config["requested"]
    steps = config["train"]["steps"]
    scores = scores or runs.RunDirectory(workdir).final_scores(steps)

    log, kept = workdir / METRICS_FILE, workdir / EVIDENCE_FILE
    # What follows the last newline is still being written.
    lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
    stored = read_versioned(kept, FORMAT_VERSION) if kept.exists() else {}
    current = scores is not None and stored.get("steps") == steps  # A run can be extended.
    return Record(
        name=name,
        settings=flatten(config),
        log=[json.loads(line) for line in lines],
        final_scores=scores,
        analysis=stored["analysis"] if current else None,
        batch=stored.get("batch", []),
    )


def _name(workdir: Path) -> str:
    """The last part of its path, also when that is given as a dot."""
    return Path(os.path.abspath(workdir)).name  # noqa: PTH100 - `resolve` would follow links.
