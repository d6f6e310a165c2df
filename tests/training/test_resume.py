"""A stored run does not depend on what the shipped configs say today."""

import json
import shutil

import pytest

from detect.configs import demo
from tests.helpers import TINY, cli_json, flags, read_metrics, refusal, train_command

DERIVED = """
import os
from detect.configs import demo

def get_config():
    config = demo.get_config()
    config.seed = int(os.environ.get("MY_SEED", 0))
    return config
"""


@pytest.fixture
def stopped(copy):
    """The finished run as it was after step 2."""
    shutil.rmtree(copy / "checkpoints" / "4")
    (copy / "scores.json").unlink()
    return copy


def change_the_shipped_demo(monkeypatch):
    config = demo.get_config()
    config.optimizer.learning_rate, config.model.l2_norm = 0.5, True
    monkeypatch.setattr(demo, "get_config", lambda: config.copy_and_resolve_references())


def losses(workdir):
    return [entry["loss"] for entry in read_metrics(workdir)]


@pytest.mark.parametrize("how", ["workdir alone", "original command"])
def test_a_run_resumes_exactly_after_its_shipped_config_has_changed(
    how, finished, stopped, photos, monkeypatch
):
    change_the_shipped_demo(monkeypatch)
    alone = "train", f"--workdir={stopped}"
    assert cli_json(*alone if how == "workdir alone" else train_command(photos, stopped))
    assert losses(stopped) == losses(finished)
    assert cli_json(*train_command(photos, stopped))["steps"] == 4  # Its template is still there.


def test_the_users_own_changes_are_still_refused(stopped, photos, monkeypatch):
    change_the_shipped_demo(monkeypatch)
    command = train_command(photos, stopped)
    without_size = [word for word in command if "image_size" not in word]
    assert "model.image_size: 32 -> 96" in refusal(*without_size)
    assert "seed: 0 -> 1" in refusal("train", f"--workdir={stopped}", "--config.seed=1")
    words = "--config=yolov1_demo", f"--data={photos}", f"--workdir={stopped}"
    assert "detect.models:ssd -> detect.models:yolov1" in refusal("train", *words)


def test_a_run_with_no_checkpoint_starts_from_todays_config(stopped, photos, monkeypatch):
    change_the_shipped_demo(monkeypatch)
    for name in ("checkpoints", "model"):
        shutil.rmtree(stopped / name)
    monkeypatch.setattr("detect.training.run.fit", lambda *_: pytest.exit("It began."))
    with pytest.raises(pytest.exit.Exception):
        cli_json(*train_command(photos, stopped))
    assert json.loads((stopped / "config.json").read_bytes())["model"]["l2_norm"]


@pytest.mark.slow
def test_a_file_outlives_a_change_of_its_shipped_base_but_not_of_itself(
    photos, tmp_path, monkeypatch
):
    (file := tmp_path / "derived.py").write_text(DERIVED, "utf-8")
    command = "train", f"--config={file}", f"--data={photos}", f"--workdir={tmp_path}", *flags(TINY)
    scores = cli_json(*command)
    with monkeypatch.context() as patch:
        patch.setenv("MY_SEED", "1")
        assert "seed: 0 -> 1" in refusal(*command)
    change_the_shipped_demo(monkeypatch)
    assert cli_json(*command) == scores
    file.write_text(DERIVED.replace('"MY_SEED", 0', '"MY_SEED", 2'), "utf-8")
    assert "seed: 0 -> 2" in refusal(*command)


def test_a_folder_with_no_run_needs_data(tmp_path):
    assert "--data" in refusal("train", f"--workdir={tmp_path}")


@pytest.mark.parametrize("part", [(), ("requested",), ("template", "config")])
def test_no_part_of_the_stored_config_imports_code_unasked(part, stopped, photos, monkeypatch):
    monkeypatch.chdir(stopped)
    (stopped / "stranger.py").write_text("open('ran', 'w').close()", "utf-8")
    record = section = json.loads((stopped / "config.json").read_bytes())
    for key in part:
        section = section[key]
    section["schedule"]["fn"] = "stranger:schedule"
    (stopped / "config.json").write_text(json.dumps(record), "utf-8")
    assert "stranger:schedule" in refusal(*train_command(photos, stopped))
    if part != ("template", "config"):  # Which --workdir alone does not use.
        assert "--trust=stranger" in refusal("train", f"--workdir={stopped}")
    assert not (stopped / "ran").exists()
