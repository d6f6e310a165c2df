"""Runs one training from its request to its final scores, on one host or many."""

import dataclasses
import functools
import shlex
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from detect import assemble
from detect.assemble.config import Config, flatten
from detect.assemble.datasets import trainable
from detect.assemble.keys import properties
from detect.common import components
from detect.common.progress import log
from detect.data import Results, Samples, Splits
from detect.data.holdout import Selection
from detect.engine import devices, hosts, signals
from detect.engine.checkpoints import Best
from detect.engine.loop import explaining_memory, fit
from detect.engine.plan import Plan
from detect.engine.step import new_weights, parallel_step
from detect.engine.writers import OpenWriter, Writer
from detect.errors import Diverged
from detect.inference.evaluator import Evaluator
from detect.models import build, store
from detect.models.spec import variable_shapes
from detect.structures import DEFAULT_THRESHOLD, Weights
from detect.training import history, report, sources, timing, trackers
from detect.training.record import RunRecord, environment, fingerprint
from detect.training.resume import Request, config_to_resume
from detect.training.workdir import RunDirectory


def train(
    request: Request, run: RunDirectory, callback: Writer | None = None
) -> tuple[Config, dict[str, Any]]:
    """Starts, resumes or extends a run. Returns its resolved config and its final scores."""
    signals.stop_if_terminated()
    began = time.perf_counter()
    requested, section = request.config, request.config["train"]
    with hosts.together():
        devices.announce(devices.compute_dtype(section["precision"]), section["platform"])
        trackers.check(requested)
        given = assemble.read_data(requested)
    shared = flatten(requested | {"dataset": fingerprint(given)})
    hosts.require_agreement({k: v for k, v in shared.items() if not properties(k).is_path})

    with run.opened():
        # Only the leader reads the starting model, and compares the images.
        start, trained_on = None, None

        def divide_images() -> Selection:
            nonlocal start, trained_on
            if not run.is_run:
                run.require_unused()
            if not run.has_progress:
                start = assemble.load_start(requested, given.splits.train.classes)
            elif request.inherited:
                return given.splits.unchanged()
            elif selection := run.read_selection(fingerprint(given)):
                return selection
            continues = assemble.continues_model(requested, start)
            seen = history.inherited(requested, start)
            selection, trained_on = history.choose_images(requested, given, seen, continues)
            return selection

        selection = Selection(*hosts.from_leader(divide_images))
        run_data = given.apply(selection)
        splits, dataset = run_data.splits, fingerprint(run_data)
        log.info(splits.description)
        resumed = hosts.from_leader(lambda: config_to_resume(request, run_data, run))
        config = resumed or hosts.from_leader(lambda: assemble.resolve(requested, run_data, start))
        competes = hosts.from_leader(lambda: _start_competes(config, splits, start))
        plan = assemble.build_plan(config, competes)
        if final := hosts.from_leader(lambda: _recover(run, config)):
            log.info("This run has ended, with no steps left. A greater length extends it.")
            return config, final
        with hosts.together():
            devices.local_positions(plan.batch_size, plan.micro_batches)  # Before any download.
            evaluator = assemble.build_evaluator(config)
            is_new, fetching = hosts.is_leader() and not resumed, time.perf_counter()
            pretrained = assemble.pretrained_weights(config, start) if is_new else None
            began += time.perf_counter() - fetching  # A slow download takes no steps away.
            on_images = assemble.build_task(config, splits, pretrained, evaluator)

        def begin() -> None:
            provenance = dataset, environment(), sources.checksums(config), request.inherited
            record = RunRecord(config, requested, request.template, *provenance)
            run.begin(record, sources.module_files(config))
            if trained_on is not None:
                run.write_selection(fingerprint(given), selection, trained_on)

        def first_weights() -> Weights:
            return _stored_weights(run, config) if resumed else new_weights(on_images, plan)

        # Both of these compile, which can overlap with compiling the training step.
        with ThreadPoolExecutor(2) as background, explaining_memory(on_images, plan):
            batch = background.submit(
                lambda: report.first_batch(config, on_images) if hosts.is_leader() else []
            )
            compiling: list[Future] = [batch]
            if samples := splits.validation or splits.test:
                compiling.append(background.submit(evaluator.compile, samples))
            weights = functools.cache(lambda: _from_leader(config, first_weights))
            task_of = assemble.tasks_by_length(config, on_images, weights)
            compiled = parallel_step(task := task_of(config), plan)
            ends_at = None
            if not resumed and assemble.is_timed(requested):
                step = timing.seconds_per_step(config, task, plan, compiled, weights(), compiling)
                config = timing.choose_length(
                    config, requested, splits, evaluator, weights(), step, began, competes
                )
                task, plan = task_of(config), assemble.build_plan(config, competes)
                on_time = began + 60 * config["train"]["minutes"]
                ends_at = max(on_time, time.perf_counter() + plan.steps * step)
            hosts.from_leader(begin)
            publish = functools.partial(run.publish, config["model"])
            following = functools.partial(report.following, run, config, splits, evaluator, batch)
            writers: list[OpenWriter] = [following, *trackers.writers(run, config, callback)]
            plan = _for_the_log(plan, config, splits, ends_at)
            try:
                best = fit(task, plan, run.path, publish, compiled, writers)
            except Diverged as error:
                raise Diverged(f"{error} {_replay_advice(run, config)}") from None
        if best and best.step == 0:
            log.warning("No step beat the starting model on validation, so that is the model.")
        elif best:
            log.info("The model is that of step %d, the best on validation.", best.step)
        scores, scored = _final_scores(run, config, splits, evaluator, best)

        def finish() -> dict[str, Any]:
            last_entry = (run.read_metrics() or [{}])[-1]
            scores["skipped_steps"] = last_entry.get("skipped_steps", 0)
            report.write_final_report(run, config, scores, scored, batch.result())
            return run.finish(plan.steps, scores)

        return config, hosts.from_leader(finish)


def _for_the_log(plan: Plan, config: Config, splits: Splits, ends_at: float | None) -> Plan:
    """Adds the length of an epoch and, for a run that has been timed, the seconds that are left."""
    steps = len(trainable(config, splits.train)) * config["train"]["repeats"] / plan.batch_size
    seconds = ends_at and ends_at - time.perf_counter()
    return dataclasses.replace(plan, steps_per_epoch=steps, seconds=seconds)


def _replay_advice(run: RunDirectory, config: Config) -> str:
    trust = [f"--trust={module}" for module in components.untrusted_modules(config)]
    command = shlex.join(["detect", "replay", str(run.location), *trust])
    return f"To find the line that makes the NaN, run: {command}"


def _recover(run: RunDirectory, config: Config) -> dict[str, Any] | None:
    """Repairs a run's model if need be, and returns its final scores if it has no steps left."""
    final = run.final_scores(config["train"]["steps"])
    if not final:
        run.require_resumable()
    if run.has_progress:
        run.restore_model(config["model"])
    return final


def _start_competes(config: Config, splits: Splits, start: assemble.Start | None) -> bool:
    """Whether validation can tell if training has improved on the model that it starts from."""
    if not (start and splits.validation and assemble.continues_model(config, start)):
        return False
    validated = {splits.validation.classes[label] for label in splits.validation.used_labels}
    # Otherwise the start could win without knowing a new class.
    return {*config["model"]["classes"]} <= {*start.model.spec["classes"], *validated}


def _final_scores(
    run: RunDirectory, config: Config, splits: Splits, evaluator: Evaluator, best: Best | None
) -> tuple[dict[str, Any], tuple[Samples, Results] | None]:
    """Scores the stored model on test or else on validation, at the threshold of validation."""
    if not (samples := splits.test or splits.validation):
        return {"split": None}, None
    weights = _from_leader(config, lambda: _stored_weights(run, config))
    threshold = best.scores.get("threshold") if best else DEFAULT_THRESHOLD
    if threshold is None and splits.validation and config["eval"]["metric"] != "top1":
        # The best evaluation is from a release that chose none.
        threshold = evaluator.score(splits.validation, weights)[0]["threshold"]
        hosts.from_leader(lambda: run.publish(config["model"], weights, threshold))
    scores, results = evaluator.score(samples, weights, threshold)
    return scores | {"split": "test" if splits.test else "validation"}, (samples, results)


def _stored_weights(run: RunDirectory, config: Config) -> Weights:
    return store.load(run.model, trust=set(components.function_names(config))).weights


def _from_leader(config: Config, read: Callable[[], Weights]) -> Weights:
    """Gives every host the weights that the leader reads."""
    if hosts.is_leader():
        return hosts.arrays_from_leader(jax.device_get(read()))
    shapes = variable_shapes(build(**config["model"]))
    return hosts.arrays_from_leader((shapes["params"], shapes["stats"]))
