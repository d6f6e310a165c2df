"""The record of a run: metrics.jsonl, TensorBoard events and a line for people."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import SummaryWriter

from detect.files import write_whole
from detect.progress import log

METRICS_FILE = "metrics.jsonl"


class Logs:
    """Holds each step once: opening it drops whatever was logged after the step `start`."""

    def __init__(self, workdir: Path, start: int, steps: int) -> None:
        self._path, self._steps = workdir / METRICS_FILE, steps
        written = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        whole = (line for line in written if line.endswith(b"\n"))  # A kill can cut the last short.
        write_whole(
            self._path, b"".join(line for line in whole if json.loads(line)["step"] <= start)
        )
        self._events = SummaryWriter(str(workdir), purge_step=start + 1)

    def write(
        self,
        step: int,
        scalars: Mapping[str, float],
        scores: Mapping[str, Any],
        histograms: Mapping[str, np.ndarray],
    ) -> None:
        """Records one step, with its evaluation if it had one."""
        entry = {"step": step, **scalars, **scores}
        # JSON has no NaN.
        entry = {
            k: None if isinstance(v, float) and not math.isfinite(v) else v
            for k, v in entry.items()
        }
        with self._path.open("ab") as file:
            file.write(json.dumps(entry).encode() + b"\n")

        for name, value in entry.items():
            if isinstance(value, float):
                self._events.add_scalar(name, value, step)
        for name, values in histograms.items():
            if (finite := values[np.isfinite(values)]).size:
                self._events.add_histogram(name, finite, step)

        shown = [f"loss {scalars['loss']:.4g}", f"{scalars['images_per_second']:.1f} images/s"]
        shown += [
            f"{name} {value:.4f}" for name, value in scores.items() if isinstance(value, float)
        ]
        log.info("step %d of %d: %s", step, self._steps, ", ".join(shown))

    def flush(self) -> None:
        """Writes out what TensorBoard still holds."""
        self._events.flush()

    def close(self) -> None:
        """Flushes, and ends TensorBoard's thread."""
        self._events.close()
