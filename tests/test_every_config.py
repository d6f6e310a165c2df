"""Every distinct program among the shipped configs, from training through to prediction."""

import json

import numpy as np
import pytest

import detect
from detect.assemble.config import load_config
from detect.configs import shipped_configs
from detect.interop.backbones import backbone_of
from tests.compilation import repeat_first_weights
from tests.helpers import read_metrics


def structure(value):
    """A config without its numbers, which are only constants of the compiled program."""
    if isinstance(value, dict):
        return {key: structure(item) for key, item in value.items()}
    if isinstance(value, list):
        return [structure(item) for item in value]
    return bool(value) if isinstance(value, int | float) else value


def one_config_for_each_program():
    programs = {}
    for name in shipped_configs():
        config = load_config(name)
        program = structure([config[key] for key in ("augment", "model", "loss")])
        programs.setdefault(json.dumps(program, sort_keys=True), name)
    return list(programs.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", one_config_for_each_program())
def test_two_steps(name, photos, class_folders, from_hub, tmp_path, monkeypatch):
    repeat_first_weights(monkeypatch)
    config = load_config(name)
    overrides = {"pretrained": "none", "model.image_size": 64, "train.multi_scale": ()}
    overrides |= {"train.steps": 2, "train.batch_size": 2, "train.log_every": 1}
    overrides |= {"data.label_share": 0.5, "data.val_split": "none", "data.test_split": "none"}
    if name.startswith("finetune"):  # Its backbone stays frozen, so it must have learnt something.
        from_hub(backbone_of(config["model"]).hub_repository)
        del overrides["pretrained"]
    if config["model"]["fn"].endswith("yolo9000"):
        overrides |= {"data.tree": "drawn:tree", "data.label_sources": [class_folders]}
    data = class_folders if config["model"]["fn"].endswith("classifier") else photos

    run = detect.train(name, data=data, workdir=tmp_path, overrides=overrides)

    assert [entry["skipped_steps"] for entry in read_metrics(tmp_path)] == [0, 0]
    found = run.load()(photos / "JPEGImages/test_0000.jpg", threshold=0.0)
    # YOLOv1's scores and sizes are linear outputs, which need not be positive yet.
    assert (len(found) or "yolov1" in name) and np.isfinite(found.boxes).all()
    assert set(found.labels) <= set(run.config["model"]["classes"])
