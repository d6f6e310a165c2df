"""The real clients, offline."""

import importlib.util
import json

import pytest

from detect.errors import Stopped
from tests.conftest import unavailable
from tests.helpers import read_metrics, terminating_at
from tests.research.test_seams import CURIOUS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tracked(train, plain, tmp_path_factory):
    """The folder of a run that was stopped once, and of what both trackers hold of it."""
    if not all(map(importlib.util.find_spec, ["mlflow", "wandb"])):
        unavailable("It needs mlflow and wandb.")
    folder = tmp_path_factory.mktemp("tracked")
    settings = {
        **{"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"},
        **dict.fromkeys(["WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"], str(folder)),
        **{"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/db"},
    }
    overrides = CURIOUS | {"teacher": plain.workdir, "train.writers": ["wandb", "mlflow"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for setting in settings.items():
            patch.setenv(*setting)
        with terminating_at("step 1 "), pytest.raises(Stopped):
            train(folder / "mine", overrides)
        train(folder / "mine", overrides)
        yield folder


def losses_of(folder):
    return [(entry["step"], entry["loss"]) for entry in read_metrics(folder / "mine")]


def test_mlflow_has_one_run_with_every_step(tracked):
    from mlflow import MlflowClient

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("detect").experiment_id])
    assert (run.info.run_name, run.info.status) == ("mine", "FINISHED")
    assert run.data.params["train.steps"] == "3" and "map" in run.data.metrics
    history = client.get_metric_history(run.info.run_id, "loss")
    assert [(x.step, x.value) for x in history] == losses_of(tracked)
    assert client.list_artifacts(run.info.run_id, "images")


def test_wandb_has_one_run_with_every_step(tracked):
    run_id = json.loads((tracked / "mine/tracked.json").read_bytes())["wandb"]
    files = sorted(tracked.glob("wandb/offline-run-*/*.wandb"))
    assert [file.stem for file in files] == [f"run-{run_id}"] * 2
    content = b"".join(file.read_bytes() for file in files)
    assert all(str(loss).encode() in content for _, loss in losses_of(tracked))
    assert len([*tracked.glob("wandb/offline-run-*/files/media/images/input_*")]) == 3
