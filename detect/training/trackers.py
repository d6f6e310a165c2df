"""Writers for Weights & Biases and MLflow, which find their servers by their own settings.

A run that resumes goes on in the same tracked run.
"""

import contextlib
import functools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from detect.assemble.config import Config, flatten
from detect.common.extras import require
from detect.common.progress import log
from detect.engine.writers import Entry, OpenWriter, Writer
from detect.errors import Stopped, UserError, suggest
from detect.training.workdir import RunDirectory

DEFAULT_PROJECT = "detect"
MLFLOW_PARAMETER_LENGTH = 500


@contextlib.contextmanager
def _wandb(run: RunDirectory, config: Config) -> Iterator[Writer]:
    import wandb

    def write(entry: Entry) -> None:
        values: dict[str, Any] = {name: wandb.Image(x) for name, x in entry.images.items()}
        values |= {name: wandb.Histogram(x) for name, x in entry.histograms.items()}
        tracked.log(values | entry.numbers, step=entry.step, commit=True)

    with wandb.init(
        project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
        id=run.read_tracked().get("wandb"),
        resume="allow",
        name=run.name,
        reinit="create_new",  # A run that the program has open stays as it is.
        settings={"console": "off"},
    ) as tracked:
        run.write_tracked("wandb", tracked.id)
        tracked.config.update(config, allow_val_change=True)
        yield write


@contextlib.contextmanager
def _mlflow(run: RunDirectory, config: Config) -> Iterator[Writer]:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client, run_id = MlflowClient(), run.read_tracked().get("mlflow")
    if run_id is None:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_PROJECT)
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        run_id = client.create_run(experiment, run_name=run.name).info.run_id
        values = {k: json.dumps(x)[:MLFLOW_PARAMETER_LENGTH] for k, x in flatten(config).items()}
        client.log_batch(run_id, params=[Param(*pair) for pair in values.items()])
        run.write_tracked("mlflow", run_id)

    def write(entry: Entry) -> None:
        now, allowed = int(1000 * time.time()), functools.partial(re.sub, r"[^\w./ -]", "_")
        metrics = [Metric(allowed(k), x, now, entry.step) for k, x in entry.numbers.items()]
        client.log_batch(run_id, metrics)
        for name, image in entry.images.items():
            client.log_image(run_id, image, key=allowed(name), step=entry.step, synchronous=True)

    client.update_run(run_id, "RUNNING")
    status = "FAILED"
    try:
        yield write
        status = "FINISHED"
    except Stopped:
        status = "KILLED"
        raise
    finally:
        _warning_of_errors("mlflow", client.set_terminated)(run_id, status)


TRACKERS = {"wandb": _wandb, "mlflow": _mlflow}
"""By the names of their packages, which are also those of their extras."""


def check(config: Config) -> None:
    """Refuses a tracker that is unknown or not installed."""
    for name in config["train"]["writers"] or ():
        if name not in TRACKERS:
            raise UserError(f"train.writers cannot have {name!r}. {suggest(name, TRACKERS)}")
        require(name, name, purpose=f"train.writers={name}")


def writers(run: RunDirectory, config: Config, callback: Writer | None) -> list[OpenWriter]:
    """Returns those that a run asks for, beyond the engine's own."""

    @contextlib.contextmanager
    def opened(name: str, workdir: Path, start: int) -> Iterator[Writer]:
        with contextlib.ExitStack() as stack:
            try:
                write = stack.enter_context(TRACKERS[name](run, config))
            except Exception as error:  # Each has its own errors, and those of its HTTP library.
                raise UserError(f"train.writers has {name}, which cannot start: {error}") from error
            yield _warning_of_errors(name, write)

    names = dict.fromkeys(config["train"]["writers"] or ())
    own: list[OpenWriter] = [lambda *_: contextlib.nullcontext(callback)] if callback else []
    return [*(functools.partial(opened, name) for name in names), *own]


def _warning_of_errors(name: str, function: Callable[..., Any]) -> Callable[..., None]:
    """A server that is down must not end the training."""

    def call(*arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception as error:
            log.warning("%s has missed a write: %.200s", name, error)

    return call
