"""Where a run's metrics go. A writer is a function of an `Entry`, opened by a context manager."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from detect.common.files import write_atomic
from detect.common.progress import log
from detect.engine.plan import Plan

METRICS_FILE = "metrics.jsonl"


class Entry(NamedTuple):
    """What is known of one logged step.

    Attributes:
        step: The number of steps that have been taken.
        scalars: The loss, its terms, the loss's own scalars, the learning rate and the speed.
        scores: Those of the step's evaluation, if it had one.
        histograms: The finite values of each.
        images: RGB in uint8, of shape (height, width, 3).
    """

    step: int
    scalars: Mapping[str, float]
    scores: Mapping[str, Any]
    histograms: Mapping[str, np.ndarray]
    images: Mapping[str, np.ndarray]

    @property
    def numbers(self) -> dict[str, float]:
        """The scalars and the scores that are finite numbers."""
        values = {**self.scalars, **self.scores}.items()
        return {name: x for name, x in values if isinstance(x, int | float) and math.isfinite(x)}


Writer = Callable[[Entry], object]
OpenWriter = Callable[[Path, int], contextlib.AbstractContextManager[Writer]]
"""Called with the workdir and the step that the run goes on from."""


@contextlib.contextmanager
def json_lines(workdir: Path, start: int) -> Iterator[Writer]:
    """Writes metrics.jsonl, from which the entries after `start` are dropped."""
    path = workdir / METRICS_FILE
    kept = (line for line in read_metrics(workdir) if line["step"] <= start)
    write_atomic(path, b"".join(map(_json_line, kept)))

    def write(entry: Entry) -> None:
        with path.open("ab") as file:
            file.write(_json_line({"step": entry.step, **entry.scalars, **entry.scores}))

    yield write


@contextlib.contextmanager
def tensorboard(workdir: Path, start: int) -> Iterator[Writer]:
    """Writes TensorBoard's events in the workdir."""
    from tensorboardX import SummaryWriter  # It imports PyTorch, if that is installed.

    def write(entry: Entry) -> None:
        for name, number in entry.numbers.items():
            events.add_scalar(name, number, entry.step)
        for name, values in entry.histograms.items():
            events.add_histogram(name, values, entry.step)
        for name, image in entry.images.items():
            events.add_image(name, image, entry.step, dataformats="HWC")
        events.flush()

    with SummaryWriter(str(workdir), purge_step=start + 1) as events:
        yield write


@contextlib.contextmanager
def console(plan: Plan, workdir: Path, start: int) -> Iterator[Writer]:
    """Writes a line to the package's log."""
    opened, first = time.monotonic(), list[tuple[int, float]]()

    def seconds_left(step: int) -> float | None:
        """Goes by the plan's time while that lasts, as steps need not all be equally slow."""
        now = time.monotonic()
        first[:] = first or [(step, now)]
        if plan.seconds and now < opened + plan.seconds:
            return opened + plan.seconds - now
        steps = step - first[0][0]
        return (plan.steps - step) * (now - first[0][1]) / steps if steps else None

    def write(entry: Entry) -> None:
        scalars, scores = entry.scalars, entry.scores
        shown = [f"loss {scalars['loss']:.4g}", f"{scalars['images_per_second']:.1f} images/s"]
        if each := plan.steps_per_epoch:
            shown.append(f"epoch {entry.step / each:.1f} of {plan.steps / each:.1f}")
        if entry.step < plan.steps and (left := seconds_left(entry.step)):
            shown.append(f"{tqdm.format_interval(left)} left")
        titles = plan.score_titles or {name: name for name in scores}
        shown += [
            f"{titles[x]} {scores[x]:.4f}" for x in titles if isinstance(scores.get(x), float)
        ]
        if scalars["skipped_steps"]:
            shown.append(f"{scalars['skipped_steps']} skipped")
        log.info("step %d of %d: %s", entry.step, plan.steps, ", ".join(shown))

    yield write


def read_metrics(workdir: Path) -> list[dict[str, Any]]:
    """Reads metrics.jsonl, without the lines that are damaged or still being written."""
    path, entries = workdir / METRICS_FILE, []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        with contextlib.suppress(ValueError, RecursionError):
            # After a power cut, a file can have NULs in the place of its last writes.
            entry = json.loads(line.rpartition(b"\0")[2])
            if isinstance(entry, dict) and isinstance(entry.get("step"), int):
                entries.append(entry)
    return entries


def _json_line(values: Mapping[str, Any]) -> bytes:
    not_finite = (k for k, x in values.items() if isinstance(x, float) and not math.isfinite(x))
    return json.dumps({**values, **dict.fromkeys(not_finite)}).encode() + b"\n"  # JSON has no NaN.
