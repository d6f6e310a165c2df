"""Variants of a config, each trained with several seeds, and the table that compares them."""

import itertools
import json
import re
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detect import api
from detect.assemble import load_config
from detect.common import gcs
from detect.common.gcs import Location
from detect.common.progress import log, logging_to_stderr
from detect.common.text import markdown_table
from detect.engine import hosts
from detect.errors import Diverged, UserError
from detect.metrics.scores import headlines
from detect.report import page
from detect.training import report
from detect.training.workdir import RunDirectory


class Variant(NamedTuple):
    """One row of a sweep.

    Attributes:
        name: For the table. Its runs' directories are named after it.
        config: A shipped name, the path of a config file, or a `ConfigDict`.
        changes: Config values by dotted key.
        published: The score to set beside it.
        after: An earlier variant, whose model of the same seed this one starts from.
    """

    name: str
    config: Any
    changes: Mapping[str, Any] = {}
    published: float | None = None
    after: str | None = None


class Row(NamedTuple):
    """A variant's finished runs, and the message of each that diverged, by seed."""

    variant: Variant
    runs: dict[int, api.Run]
    diverged: dict[int, str]


@logging_to_stderr()
def sweep(
    variants: Sequence[Variant],
    *,
    workdir: Location,
    seeds: Sequence[int] = (0,),
    overrides: Mapping[str, Any] | None = None,
    prepare: Callable[[], None] = lambda: None,
    **options: Any,
) -> list[Row]:
    """Trains every variant with every seed in `workdir`, and writes a page that compares them.

    A finished run is not repeated and an interrupted one resumes. One that diverges is recorded and
    skipped, until its directory is deleted. Every host of a cluster makes the same call.

    Args:
        variants: In the order of the table. All are checked before the first one trains.
        workdir: Holds `NAME-seedN/` for each run, and `comparison.html`.
        seeds: Each is tried on every variant before the next one is.
        overrides: Config values for all variants, which outrank their own.
        prepare: One host calls it before the first run, for example to write data.
        options: Further arguments of `detect.train`, such as `data`.
    """
    _check(variants)
    changes = {one.name: {**one.changes, **(overrides or {})} for one in variants}
    configs = {one.name: load_config(one.config, changes[one.name]) for one in variants}
    deterministic = any(config["train"]["deterministic"] for config in configs.values())
    rows = {variant.name: Row(variant, {}, {}) for variant in variants}
    with hosts.joined(options.get("distributed", False), deterministic=deterministic):
        hosts.from_leader(prepare)
        for seed, (name, row) in itertools.product(dict.fromkeys(seeds), rows.items()):
            log.info("\n%s, seed %d", name, seed)
            arguments = {"overrides": changes[name] | {"seed": seed}, **options}
            location = gcs.path(workdir) / f"{_slug(name)}-seed{seed}"
            try:
                if after := row.variant.after:
                    arguments["init"] = _workdir_of(rows[after], seed)
                row.runs[seed] = _train(row.variant.config, configs[name], location, arguments)
            except Diverged as error:
                log.warning("%s", error)
                row.diverged[seed] = str(error)
        if finished := [run.workdir for row in rows.values() for run in row.runs.values()]:
            hosts.from_leader(lambda: _write_comparison(finished, gcs.path(workdir)))
    return list(rows.values())


def table(rows: Sequence[Row]) -> str:
    """Formats each variant's mean scores and their standard deviations as Markdown."""
    lines = []
    for variant, runs, diverged in rows:
        titles = {key: x for run in runs.values() for key, x in headlines(run.scores).items()}
        scores = {
            title: spread([run.scores[key] for run in runs.values()])
            for key, title in titles.items()
            if all(run.scores.get(key) is not None for run in runs.values())
        }
        count = f"{len(runs)}, and {len(diverged)} diverged" if diverged else f"{len(runs)}"
        if skipped := sum(run.scores.get("skipped_steps", 0) for run in runs.values()):
            scores["Skipped steps"] = f"{skipped:,}"
        if drafts := max((x.scores.get("model_labelled", 0) for x in runs.values()), default=0):
            scores["Model-labelled images"] = f"{drafts:,}"
        lines.append({"Variant": variant.name, "Runs": count, **scores})
    for line, row in zip(lines, rows, strict=True):
        if row.variant.published is not None:
            line["Published"] = f"{row.variant.published:.3f}"
    return markdown_table(lines)


def spread(values: Sequence[float]) -> str:
    """Formats the mean, with the sample standard deviation if there are several values."""
    deviation = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.3f}{deviation}"


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")


def _check(variants: Sequence[Variant]) -> None:
    for slug, count in Counter(_slug(variant.name) for variant in variants).items():
        if count > 1:
            raise UserError(f"{count} variants would share the directory {slug}. Rename one.")
    for index, variant in enumerate(variants):
        if variant.after and variant.after not in [earlier.name for earlier in variants[:index]]:
            raise UserError(f"{variant.name} starts from {variant.after}, which must come first.")


def _workdir_of(row: Row, seed: int) -> Path:
    if seed in row.diverged:
        raise Diverged(f"It starts from {row.variant.name}, which diverged.")
    return row.runs[seed].workdir


def _train(source: Any, config: dict[str, Any], workdir: Any, options: dict[str, Any]) -> api.Run:
    """Calls `api.train`, unless the same config and data have diverged there before."""
    run, request = RunDirectory(workdir), json.dumps([config, options], default=str, sort_keys=True)
    earlier = hosts.from_leader(run.read_divergence)
    if earlier.get("request") == request:
        raise Diverged(f"{earlier.get('message')} Delete {workdir} to try again.")
    try:
        return api.train(source, workdir=workdir, **options)
    except Diverged as error:
        note = {"message": str(error), "request": request}
        hosts.from_leader(lambda: run.write_divergence(note))
        raise


def _write_comparison(workdirs: Sequence[Any], folder: Any) -> None:
    path = folder / report.COMPARISON_FILE
    page.save(path, report.render_comparison(workdirs))
    log.info("The runs are compared in %s.", path)
