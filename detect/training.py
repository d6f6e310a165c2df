"""A whole run, from a requested config to its final scores, on one host or many."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from detect import assemble, components, reporting, settings
from detect.data import Splits
from detect.engine import devices, hosts, requests
from detect.engine.loop import fit
from detect.evaluation import Evaluator
from detect.models import build, store
from detect.models.spec import variable_shapes
from detect.progress import log
from detect.provenance import fingerprint
from detect.runs import PATHS, RunDirectory
from detect.settings import Config


def train(requested: Config, run: RunDirectory) -> tuple[Config, dict[str, Any]]:
    """Starts, resumes or extends a run. Returns its resolved config and its final scores."""
    requests.stop_if_terminated()
    section = requested["train"]
    with hosts.together():
        devices.announce(devices.compute_dtype(section["precision"]), section["platform"])
        found = assemble.read_data(requested)
    log.info(found.splits.description)
    dataset = fingerprint(found)
    shared = settings.flatten(requested | {"dataset": dataset})
    hosts.require_agreement({key: value for key, value in shared.items() if key not in PATHS})

    with run.opened():
        config = hosts.from_leader(
            lambda: run.config_to_resume(requested, dataset) or assemble.resolve(requested, found)
        )
        plan = assemble.plan(config)
        if final := hosts.from_leader(lambda: run.final_scores(plan.steps)):
            log.info("This run has ended, with no steps left. A larger train.steps extends it.")
            return config, final
        with hosts.together():
            devices.local_positions(plan.batch_size, plan.micro_batches)  # Before any download.
            evaluator = assemble.evaluator(config)
            fresh = hosts.is_leader() and not run.has_checkpoint
            task = assemble.task(
                config, found.splits, assemble.donor(config) if fresh else None, evaluator
            )
        hosts.from_leader(lambda: run.begin(requested, config, dataset))

        # Both of these compile, which can go on while the training step does.
        with ThreadPoolExecutor(2) as background:
            if scored := found.splits.validation or found.splits.test:
                background.submit(evaluator.compile, scored)
            if hosts.is_leader():
                batch = background.submit(reporting.augmented_batch, config, task)
            best = fit(task, plan, run.path, lambda weights: run.publish(config["model"], weights))
        if best:
            log.info("The model is that of step %d, the best on validation.", best.step)
        scores, samples, results = _score(run, config, found.splits, evaluator)

        def finish() -> dict[str, Any]:
            reporting.write_for_run(run.path, config, scores, samples, results, batch.result())
            return run.finish(plan.steps, scores)

        return config, hosts.from_leader(finish)


def _score(
    run: RunDirectory, config: Config, splits: Splits, evaluator: Evaluator
) -> tuple[dict[str, Any], Any, Any]:
    """The stored model's scores on test or else on validation, with the samples and results."""
    name, samples = ("test", splits.test) if splits.test else ("validation", splits.validation)
    if not samples:
        return {"split": None}, None, None
    if hosts.is_leader():
        stored = store.load(run.model, trust=set(components.named_in(config)))
        weights = {"params": stored.params, "stats": stored.stats}
    else:
        weights = variable_shapes(build(**config["model"]))
    weights = hosts.arrays_from_leader(weights)
    scores, results = evaluator.score(samples, weights["params"], weights["stats"])
    return scores | {"split": name}, samples, results
