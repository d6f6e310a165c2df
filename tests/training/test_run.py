import json
import shutil

import pytest

from detect.models import store
from detect.training.workdir import RunDirectory
from tests.helpers import (
    cli_json,
    read_metrics,
    refusal,
    run_cli,
    train_command,
    write_voc,
)

OWN_CODE = """
import flax.linen as nn
import optax
from detect import losses, ops
from detect.configs import component, demo

class Patches(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, images, keys):
        return {s: nn.Conv(self.width, (s, s), s)(images / 255) for s in (8, 16)}

def strict(priors, boxes, mask):
    return ops.match_best(priors, boxes, mask, threshold=0.9)

def with_a_constant(outputs, targets, priors, *, matcher):
    loss = losses.ssd_loss(outputs, targets, priors, matcher=matcher)
    return loss._replace(terms=loss.terms | {"mine": 7.0 * loss.count})

def get_config():
    config = demo.get_config()
    config.model.backbone = component("own_code:Patches")
    config.loss = component("own_code:with_a_constant", matcher=component("own_code:strict"))
    config.optimizer = component("optax:lion", learning_rate=1e-3)
    config.train.steps = config.train.batch_size = 2
    return config
"""


def test_a_run_directory_holds_what_the_manual_says(finished):
    config = json.loads((finished / "config.json").read_bytes())
    assert config["model"]["classes"] == ["circle", "cross", "ring"]
    assert config["data"]["max_boxes"] >= 1 and config["environment"]["jax"]
    entries = read_metrics(finished)
    assert all(entry.keys() >= {"step", "loss", "images_per_second"} for entry in entries)
    assert entries[-1].keys() >= {"map", "eval_loss"}
    assert store.load(finished).spec == config["model"] | {"threshold": 0.3}  # It finds nothing.


def test_the_same_command_again_has_nothing_to_do(photos, copy):
    before = read_metrics(copy)
    status, out, err = run_cli(*train_command(photos, copy, **{"train.log_every": 2}), "--json")
    assert status == 0 and "no steps left" in err and json.loads(out)["split"] == "test"
    assert read_metrics(copy) == before


def test_extending_a_run_keeps_its_model(photos, copy, finished):
    cli_json(*train_command(photos, copy, **{"train.steps": 6}))
    assert [entry["step"] for entry in read_metrics(copy)] == [1, 2, 3, 4, 5, 6]
    weights = store.WEIGHTS_FILE
    assert (copy / "model-4" / weights).read_bytes() == (finished / "model" / weights).read_bytes()


def test_a_changed_config_or_data_set_is_refused(photos, copy, tmp_path):
    assert "seed: 0 -> 1" in refusal(*train_command(photos, copy, seed=1))
    assert "4 -> 3, which is fewer" in refusal(*train_command(photos, copy, **{"train.steps": 3}))
    moved = shutil.copytree(photos, tmp_path / "moved")
    assert run_cli(*train_command(moved, copy))[0] == 0
    (moved / "ImageSets/Main/train.txt").write_text("train_0000", "utf-8")
    assert "dataset.train: 12 images" in refusal(*train_command(moved, copy))


@pytest.mark.slow
def test_relative_paths_and_a_held_out_share(tmp_path, monkeypatch):
    write_voc(tmp_path / "all [v2]", {"all": 14})
    monkeypatch.chdir(tmp_path)
    scores = cli_json(*train_command("all [v2]", "runs/a"))
    monkeypatch.chdir("runs")
    status, out, err = run_cli("eval", "a", "--json")
    assert scores["split"] == "validation" and "Scoring val (2 images)" in err
    assert status == 0 and json.loads(out)["per_class"] == scores["per_class"]


def test_a_test_split_never_chooses_the_model(photos, tmp_path):
    scores = cli_json(*train_command(photos, tmp_path, **{"data.val_split": "test"}))
    assert scores["split"] == "test" and not any("map" in entry for entry in read_metrics(tmp_path))


@pytest.mark.slow
def test_a_users_own_parts(photos, tmp_path):
    (tmp_path / "own_code.py").write_text(OWN_CODE, "utf-8")
    workdir, image = tmp_path / "run", photos / "JPEGImages/val_0000.jpg"
    cli_json(
        "train", f"--config={tmp_path / 'own_code.py'}", f"--data={photos}", f"--workdir={workdir}"
    )
    assert read_metrics(workdir)[0]["mine"] == 7
    assert "--trust=own_code" in refusal("train", f"--workdir={workdir}")
    assert cli_json("train", f"--workdir={workdir}", "--trust=own_code")["steps"] == 2
    assert "--trust=own_code" in refusal("predict", workdir, image)
    assert cli_json("predict", workdir, image, "--trust=own_code", "--threshold=0")


def test_mistakes_stop_before_training(photos, tmp_path, monkeypatch):
    workdir = tmp_path / "run"
    assert "nowhere" in refusal(*train_command(tmp_path / "nowhere", workdir))
    assert "Did you mean steps" in refusal(*train_command(photos, workdir, **{"train.step": 1}))
    assert "runs on cpu" in refusal(*train_command(photos, workdir, **{"train.platform": "tpu"}))
    assert "which is no layer" in refusal(
        *train_command(photos, workdir, **{"train.freeze": "bakbone"})
    )
    assert "cannot fetch one" in refusal(*train_command(photos, workdir, pretrained="auto"))
    assert "batch_size=3 or" in refusal(
        *train_command(photos, workdir, **{"train.micro_batches": 3})
    )
    broken = shutil.copytree(photos, tmp_path / "broken")
    (broken / "Annotations/train_0003.xml").write_text("<annotation><object>", "utf-8")
    assert "train_0003.xml" in refusal(*train_command(broken, workdir))
    assert not (workdir / "config.json").exists()


def test_other_work_is_never_overwritten(photos, tmp_path):
    with RunDirectory(tmp_path).opened():
        assert "Another run" in refusal(*train_command(photos, tmp_path))
    (tmp_path / "model").mkdir()
    assert "would overwrite its model" in refusal(*train_command(photos, tmp_path))
