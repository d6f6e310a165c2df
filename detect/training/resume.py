"""Which config a command means for a run directory, and whether it may resume the run there.

A run stores its *template*: the config as its source stated it, before overrides. A command that
names the same source gets that template, so a run never depends on today's shipped configs.
"""

import hashlib
import importlib.resources
import json
import os
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from detect.assemble.config import Config, config_file, flatten, load_config, read_config, set_value
from detect.assemble.datasets import RunData, trainable
from detect.assemble.keys import properties
from detect.assemble.length import steps_for_epochs
from detect.common import components
from detect.common.files import refusing_damage
from detect.configs import shipped_configs
from detect.errors import UserError
from detect.training import sources
from detect.training.record import VERSION_1_BEHAVIOUR, RunRecord, fingerprint
from detect.training.workdir import RunDirectory

DEFAULT_CONFIG = "finetune"
VERSION_1_TEMPLATES = "shipped_0.1.0.json"
"""Runs of format version 1 stored no template, so the shipped configs of that release are kept."""


class Request(NamedTuple):
    """What a command asks to train."""

    config: Config  # Complete, but for the automatic choices.
    template: dict[str, Any] | None
    inherited: dict[str, Any]
    trust: Collection[str]  # The code that the run's stored files may name.
    sets_minutes: bool = False  # Whether the caller gave minutes, and not only the config.


def make_request(
    source: Any, overrides: Mapping[str, Any], run: RunDirectory, trust: Collection[str] = ()
) -> Request:
    """Applies overrides to a source's config or, with no source, to the one stored in `run`."""
    record = run.read_record()
    inherited = record.inherited if record and run.has_progress else {}
    if source is None and record is None and overrides.get("data.sources"):
        source = DEFAULT_CONFIG
    if source is None:
        if record is None:
            raise UserError(
                f"There is no run to resume in {run.location}. Start one with --data=DIR."
            )
        start, template = record.requested, record.template
        named = []
    else:
        template = _template(source)
        named = list(components.function_names(template["config"]))
        if record and run.has_progress:
            with refusing_damage(f"The config.json of {run.location}"):
                template = _stored_template(record, template) or template
        start = template["config"]
    named += [value for key, value in overrides.items() if key.endswith(".fn")]
    trust = [trust] if isinstance(trust, str) else trust
    inherited = {key: inherited[key] for key in inherited.keys() & VERSION_1_BEHAVIOUR.keys()}
    components.require_trusted([start, inherited], [*trust, *named], f"The run in {run.location}")
    with refusing_damage(f"The config.json of {run.location}") if record else nullcontext():
        config = _with_absolute_paths(load_config(start, {**inherited, **overrides}))
    if config["init"] and "optimizer.learning_rate" in overrides:  # It is then meant as it stands.
        config["train"]["init_rate"] = config["train"]["init_rate"] or 1.0
    trusted = {*trust, *components.function_names(config)}
    sets_minutes = "train.minutes" in overrides and bool(config["train"]["minutes"])
    return Request(config, template, inherited, trusted, sets_minutes)


def config_to_resume(request: Request, run_data: RunData, run: RunDirectory) -> Config | None:
    """Returns the resolved config of the run in `run`, or None if there is no work to keep.

    A request with another config or other data is refused, with the difference.
    """
    record = run.read_record()
    if record is None or not run.has_progress:
        return None
    dataset, steps = fingerprint(run_data), _steps_asked(request, record, run_data)

    def require_same(stored: Config) -> None:
        before = flatten(stored | {"dataset": record.dataset, "code": record.code})
        now = flatten(
            request.config | {"dataset": dataset, "code": sources.checksums(request.config)}
        )
        changes = [
            f"{key}: {before[key]!s:.200} -> {value!s:.200}"
            for key, value in now.items()
            if key in before and value != before[key] and not properties(key).may_change
        ]
        if steps < (stored_steps := record.config["train"]["steps"]):
            changes.append(f"train.steps: {stored_steps} -> {steps}, which is fewer")
        if changes:
            raise UserError(
                f"{run.location} holds a run with another config, other data or other code:\n  "
                + "\n  ".join(changes)
                + "\nUndo that to resume it, or choose a new workdir to start from it: "
                f"--init={run.location}."
            )

    # Keys that are newer than the run get their defaults, which takes importing its functions.
    require_same(record.requested)
    stored = [record.requested, record.config]
    components.require_trusted(stored, request.trust, f"The run in {run.location}")
    with refusing_damage(f"The config.json of {run.location}"):
        require_same(load_config(record.requested))
        config = load_config(record.config)
    for key, value in flatten(request.config).items():
        if properties(key).may_change and not (value is None and properties(key).counts_steps):
            set_value(config, key, value)
    config["train"]["steps"] = steps
    if not record.config["train"]["minutes"]:
        config["train"]["minutes"] = None
    return config


def _steps_asked(request: Request, record: RunRecord, run_data: RunData) -> int:
    """Returns the length that a request gives a stored run. Nothing is timed again."""
    asked, stored = request.config["train"], record.config["train"]
    if asked["steps"]:
        return asked["steps"]
    if asked["epochs"]:
        num_images = len(trainable(record.config, run_data.splits.train))
        return steps_for_epochs(record.config, asked["epochs"], num_images)
    if asked["minutes"] and stored["minutes"]:
        return round(stored["steps"] * asked["minutes"] / stored["minutes"])
    if request.sets_minutes:
        raise UserError(
            f"This run's length was not set in minutes. To extend its {stored['steps']:,} steps, "
            "give a larger --config.train.steps."
        )
    return stored["steps"]


def _template(source: Any) -> dict[str, Any]:
    """Reads a source, which is known by its shipped name or by its file's checksum."""
    template = {"source": source if isinstance(source, str) else None}
    if path := config_file(source):
        shipped = json.dumps([read_config(name) for name in shipped_configs()]).encode()
        template = {"source": _checksum(path.read_bytes()), "shipped": _checksum(shipped)}
    return template | {"config": read_config(source)}


def _stored_template(record: RunRecord, today: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the template that today's source had when the run began, if it is the same source."""
    source, stored = today["source"], record.template
    if stored is None:
        kept = importlib.resources.files(__package__).joinpath(VERSION_1_TEMPLATES)
        config = json.loads(kept.read_bytes()).get(source)
        return config and {"source": source, "config": config}
    if source is None or source != stored["source"]:
        return None
    # If no shipped config has changed, a file's new result comes from something of the user's.
    return None if "shipped" in today and today["shipped"] == stored.get("shipped") else stored


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _with_absolute_paths(config: Config) -> Config:
    """Makes local paths absolute, so that the run can be resumed and scored from any folder."""

    def absolute(location: Any) -> Any:
        if isinstance(location, list):
            return [absolute(item) for item in location]
        return str(Path(location).resolve()) if location and os.path.lexists(location) else location

    for key, value in flatten(config).items():
        if properties(key).is_path:
            set_value(config, key, absolute(value))
    return config
