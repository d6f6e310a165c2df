"""Runs one training from its request to its final scores, on one host or many."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from detect import assemble
from detect.assemble.config import Config, flatten
from detect.assemble.keys import properties
from detect.common import components
from detect.common.progress import log
from detect.data import Results, Samples, Splits
from detect.engine import devices, hosts, signals
from detect.engine.loop import fit
from detect.inference.evaluator import Evaluator
from detect.models import build, store
from detect.models.spec import variable_shapes
from detect.training import report
from detect.training.record import RunRecord, environment, fingerprint
from detect.training.resume import Request, config_to_resume
from detect.training.workdir import RunDirectory


def train(request: Request, run: RunDirectory) -> tuple[Config, dict[str, Any]]:
    """Starts, resumes or extends a run. Returns its resolved config and its final scores."""
    signals.stop_if_terminated()
    requested, section = request.config, request.config["train"]
    with hosts.together():
        devices.announce(devices.compute_dtype(section["precision"]), section["platform"])
        run_data = assemble.read_data(requested)
    splits, dataset = run_data.splits, fingerprint(run_data)
    log.info(splits.description)
    shared = flatten(requested | {"dataset": dataset})
    hosts.require_agreement({k: v for k, v in shared.items() if not properties(k).is_path})

    with run.opened():
        config = hosts.from_leader(
            lambda: config_to_resume(request, dataset, run) or assemble.resolve(requested, run_data)
        )
        plan = assemble.build_plan(config)
        if final := hosts.from_leader(lambda: run.final_scores(plan.steps)):
            log.info("This run has ended, with no steps left. A larger train.steps extends it.")
            return config, final
        with hosts.together():
            devices.local_positions(plan.batch_size, plan.micro_batches)  # Before any download.
            evaluator = assemble.build_evaluator(config)
            is_new = hosts.is_leader() and not run.has_checkpoint
            pretrained = assemble.pretrained_weights(config) if is_new else None
            task = assemble.build_task(config, splits, pretrained, evaluator)
        hosts.from_leader(
            lambda: run.begin(
                RunRecord(config, requested, request.template, dataset, environment())
            )
        )

        # Both of these compile, which can overlap with compiling the training step.
        with ThreadPoolExecutor(2) as background:
            if scored := splits.validation or splits.test:
                background.submit(evaluator.compile, scored)
            if hosts.is_leader():
                batch = background.submit(report.first_batch, config, task)
            best = fit(task, plan, run.path, lambda weights: run.publish(config["model"], weights))
        if best:
            log.info("The model is that of step %d, the best on validation.", best.step)
        scores, samples, results = _final_scores(run, config, splits, evaluator)

        def finish() -> dict[str, Any]:
            report.write_final_report(run, config, scores, samples, results, batch.result())
            return run.finish(plan.steps, scores)

        return config, hosts.from_leader(finish)


def _final_scores(
    run: RunDirectory, config: Config, splits: Splits, evaluator: Evaluator
) -> tuple[dict[str, Any], Samples | None, Results | None]:
    """Scores the stored model on test or else on validation. Also returns what was scored."""
    name, samples = ("test", splits.test) if splits.test else ("validation", splits.validation)
    if not samples:
        return {"split": None}, None, None
    if hosts.is_leader():
        weights = store.load(run.model, trust=set(components.function_names(config))).weights
    else:
        shapes = variable_shapes(build(**config["model"]))
        weights = shapes["params"], shapes["stats"]
    scores, results = evaluator.score(samples, *hosts.arrays_from_leader(weights))
    return scores | {"split": name}, samples, results
