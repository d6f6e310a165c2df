"""The report on a run: what is gathered for it, and the files that it is kept in."""

import functools
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from detect import components
from detect.data import Samples
from detect.engine import devices
from detect.files import write_whole
from detect.inference import unstack
from detect.report import scenes
from detect.report.draw import class_colour
from detect.report.markup import tag
from detect.report.scenes import Scene
from detect.results import Results
from detect.settings import Config
from detect.structures import Example, Targets, Task, Tree

FORMAT_VERSION = 1
PAGE_FILE = "report.html"
EVIDENCE_FILE = "report.json"
EXAMPLES_SHOWN = 8


def augmented_batch(config: Config, task: Task) -> list[Scene]:
    """A few examples from all over the first batch, as the network saw them."""
    section, classes = config["train"], config["model"]["classes"]
    positions = devices.local_positions(section["batch_size"], section["micro_batches"])
    positions = positions.reshape(len(positions), 1, -1)
    positions = positions[..., :: max(positions.size // EXAMPLES_SHOWN, 1)]
    examples = jax.tree.map(
        lambda x: np.asarray(x).reshape(-1, *x.shape[3:]), task.batch(0, positions)
    )
    dtype = devices.compute_dtype(section["precision"])
    augment = functools.partial(components.bind(config["augment"]), dtype=dtype)

    @jax.jit
    def seen(seed: Tree, position: Tree, example: Example) -> tuple[Tree, Targets]:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), 0), position)
        pixels, targets = augment(jax.random.split(key)[0], example, task.size(0))
        return pixels.round().clip(0, 255).astype(np.uint8), targets

    def show(position: int, example: Example, name: str) -> Scene:
        pixels, targets = jax.device_get(seen(np.uint32(config["seed"]), position, example))
        labels = targets.labels[targets.mask]
        colours = ["#{:02x}{:02x}{:02x}".format(*class_colour(label)) for label in labels]
        boxes = scenes.marks(targets.boxes[targets.mask], [classes[x] for x in labels], colours)
        label = f"{classes[targets.image_label]}: " if targets.image_label >= 0 else ""
        return scenes.scene(pixels, label + Path(name).name, boxes)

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
    """Writes a run's page, and beside it what the page takes from the data."""
    evidence = {"format_version": FORMAT_VERSION, "batch": batch}
    write_whole(workdir / EVIDENCE_FILE, json.dumps(evidence).encode())
    page = tag("html", tag("meta", charset="utf-8"), batch and scenes.gallery(batch, "batch"))
    write_whole(workdir / PAGE_FILE, f"<!doctype html>{page}".encode(errors="backslashreplace"))
