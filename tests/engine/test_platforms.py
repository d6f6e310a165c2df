"""Every family's step and prediction lower for accelerators, though there is none here."""

import functools

import jax
import numpy as np
import pytest

from detect import assemble
from detect.assemble.config import load_config
from detect.engine import devices
from detect.engine.step import first_state, train_step
from detect.inference.pipeline import Pipeline


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "ssd300_voc",
        "yolov1_voc_darknet",
        "yolov2_voc_darknet",
        "yolo9000_quick",
        "darknet19_imagenet",
        "finetune_best",
    ],
)
def test_lowering(name, photos, class_folders, monkeypatch):
    overrides = {
        "data.sources": [class_folders if "imagenet" in name else photos],
        "train.batch_size": 4,
    }
    overrides |= {
        "train.precision": "bfloat16",
        "train.micro_batches": 2,
        "train.average_decay": 0.9,
    }
    if "9000" in name:
        overrides |= {"data.label_sources": [class_folders], "data.tree": "drawn:tree"}
    config = load_config(name, overrides | {"data.keep_on_device": False})
    found = assemble.read_data(config)
    with monkeypatch.context() as patch:
        patch.setattr(devices, "is_accelerator", lambda: True)
        config = assemble.resolve(config, found)
    task, plan = (
        assemble.build_task(config, found.splits, None, assemble.build_evaluator(config)),
        assemble.build_plan(config),
    )
    state = jax.eval_shape(lambda: first_state(plan, *task.init(jax.random.key(0))))
    pipeline = Pipeline.of(config["model"], "bfloat16", None)
    positions = devices.local_positions(4, 2)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # For the accelerators' code.
    step = devices.parallel(
        functools.partial(train_step, task, plan, learning_rate=0.1, size=pipeline.size)
    )
    programs = [
        jax.jit(step).trace(
            devices.replica_shapes(state), None, task.batch(0, positions), positions
        ),
        jax.jit(lambda *inputs: pipeline.detect(*inputs)).trace(
            state.weights, np.zeros((2, *pipeline.size, 3), np.uint8)
        ),
    ]
    for program in programs:
        for platform in ("tpu", "cuda"):
            text = program.lower(lowering_platforms=(platform,)).as_text()
            assert "convolution" in text and "bf16" in text
            assert not any(word in text for word in ("callback", "f64", "select_and_scatter"))
