"""Training on stored features."""

import gc
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from detect import assemble
from detect.assemble.config import load_config
from detect.assemble.features import Quantised, StoredFeatures
from detect.data import order
from detect.engine import devices
from detect.engine.step import example_keys
from detect.models import store
from tests.helpers import TINY_FINETUNE, cli_json, flags, read_metrics, refusal

STORED = TINY_FINETUNE | {"train.freeze": "backbone", "train.repeats": 3}
POSITIONS = np.arange(4)


@pytest.fixture(scope="module")
def parts(photos):
    """The config, its task on images, and weights."""
    config = load_config("finetune", STORED | {"data.sources": [photos]})
    config = assemble.resolve(config, run_data := assemble.read_data(config))
    task = assemble.build_task(config, run_data.splits, None, assemble.build_evaluator(config))
    return config, task, task.init(jax.random.key(0))


def test_quantising_loses_at_most_half_a_step_of_each_channel():
    x = np.random.default_rng(0).normal(size=(5, 6, 3)).astype("f") * np.float32([1e-3, 50, 0])
    values, scale = Quantised.of(x)
    assert values.dtype == np.int8
    assert (np.abs(values * scale - x) <= np.abs(x).max(axis=(0, 1)) / 253).all()


def test_each_view_is_repeated_within_its_round():
    rows = order.repeated(6, 3, 4, seed=0)
    drawn = np.concatenate([rows(step, POSITIONS) for step in range(9)]).reshape(2, 3, 6)
    assert (np.sort(drawn) == np.arange(12).reshape(2, 1, 6)).all()
    assert len({tuple(epoch) for epoch in drawn.reshape(-1, 6) % 6}) > 3


@pytest.mark.slow
def test_the_loss_on_features_is_that_on_their_images(parts):
    config, images, weights = parts
    stored = StoredFeatures(config, images, weights).task(3)  # One round, of the first batch.
    keys = example_keys(np.uint32(config["seed"]), 0, POSITIONS)

    def class_losses(task):
        loss = jax.jit(task.loss, static_argnums=5)
        terms = loss(*weights, task.batch(0, POSITIONS), keys, 0, task.size(0))[0].terms
        return dict(zip(task.describe(0, POSITIONS), terms["class_loss"].tolist(), strict=True))

    assert class_losses(stored) == pytest.approx(class_losses(images), rel=0.03)


def test_the_backbone_runs_once_for_each_view_within_the_memory_limit(parts, monkeypatch):
    config, images, weights = parts
    config = config | {"data": config["data"] | {"feature_megabytes": 1}}
    stored, computed = StoredFeatures(config, images, weights), []

    def view(number):
        computed.append(number)
        return Quantised(np.full(99_000, number, np.int8), np.zeros(1))

    monkeypatch.setattr(stored, "_view", view)
    task = stored.task(30)
    used = np.concatenate([task.batch(step, POSITIONS).values[:, 0] for step in range(30)])
    assert sorted(computed[1:]) == list(range(40)) and (np.bincount(used) == 3).all()
    kept = [x for x in gc.get_objects() if type(x) is Quantised and np.size(x.values) == 99_000]
    assert len(kept) == 10 + 1  # The one more gave the size.


@pytest.mark.slow
def test_a_run_resumes_to_the_bit_and_keeps_its_backbone(photos, demo_model, tmp_path):
    changes = STORED | {"pretrained": demo_model, "train.steps": 6, "train.checkpoint_every": 3}
    changes |= {"model.backbone.filters": (16, 32, 48, 64), "data.val_split": "none"}
    cli_json("train", f"--data={photos}", f"--workdir={tmp_path}", *flags(changes))
    losses, model = [entry["loss"] for entry in read_metrics(tmp_path)], store.load(tmp_path)
    for path, array in store.load(demo_model).arrays.items():
        if "/backbone/" in path:
            assert_array_equal(model.arrays[path], array)

    shutil.rmtree(tmp_path / "checkpoints" / "6")
    (tmp_path / "scores.json").unlink()
    cli_json("train", f"--workdir={tmp_path}")
    assert [entry["loss"] for entry in read_metrics(tmp_path)] == losses and len(losses) == 6
    assert_allclose(
        store.load(tmp_path).params["head"]["sides"]["bias"],
        model.params["head"]["sides"]["bias"],
        rtol=0,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.freeze": "backbone/conv1"}, "whole backbone"),
        ({"train.multi_scale": "1,2"}, "multi"),
    ],
)
@pytest.mark.slow
def test_features_that_would_go_stale_are_refused(changes, message, photos, tmp_path):
    words = "train", f"--data={photos}", f"--workdir={tmp_path}", *flags(STORED | changes)
    assert message in refusal(*words)


@pytest.mark.parametrize(("has_bfloat16", "chosen"), [(True, "bfloat16_products"), (False, "auto")])
def test_the_precision_follows_the_instructions_alone(has_bfloat16, chosen, photos, monkeypatch):
    monkeypatch.delenv(devices.FLOAT32_VARIABLE)
    monkeypatch.setitem(devices.__cpu_features__, "AVX512BF16", has_bfloat16)
    config = load_config("finetune", STORED | {"data.sources": [photos]})
    assert assemble.resolve(config, assemble.read_data(config))["train"]["precision"] == chosen
