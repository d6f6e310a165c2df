"""Takes the step at which a run diverged again, to find the line that makes a NaN."""

from collections.abc import Collection

from detect import assemble
from detect.common import components
from detect.engine import replay
from detect.engine.faults import Fault
from detect.engine.origins import Origin
from detect.engine.step import new_weights
from detect.errors import UserError
from detect.training import history
from detect.training.workdir import RunDirectory


def replay_run(run: RunDirectory, trust: Collection[str]) -> tuple[Fault | None, Origin | None]:
    """Calls `engine.replay` on a run's own config and data, with the user's code as it now is."""
    if not (record := run.read_record()):
        raise UserError(f"There is no run in {run.location}.")
    components.require_trusted(record.config, trust, f"The run in {run.location}")
    config = assemble.load_config(record.config)
    with run.opened():
        splits = history.data_of_run(run, config["model"])[0].splits
        pretrained = assemble.pretrained_weights(
            config, assemble.load_start(config, splits.train.classes)
        )
        plan, evaluator = assemble.build_plan(config), assemble.build_evaluator(config)
        task = assemble.build_task(config, splits, pretrained, evaluator)
        task_of = assemble.tasks_by_length(config, task, lambda: new_weights(task, plan))
        return replay.replay(task_of(config), plan, run.path)
