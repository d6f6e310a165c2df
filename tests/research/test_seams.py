import functools
import inspect
import shlex
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import detect
from detect import UserError, ops
from detect.models import store
from detect.nets import Network
from tests.helpers import python, read_metrics, refusal, run_cli
from tests.research import parts

TRUST = [parts.__name__]
CURIOUS = {"loss.fn": f"{parts.__name__}:curious_loss"}


def arrays_of(run):
    return store.load(run.workdir, TRUST).arrays


def test_ordinary_flax_modules_train_with_all_their_collections(plain):
    arrays = arrays_of(plain)
    assert {path for path in arrays if path.startswith("stats")} == {
        "stats/backbone/norm/batch_stats@mean",
        "stats/backbone/norm/batch_stats@var",
        "stats/head/counters@calls",
    }
    assert arrays["stats/head/counters@calls"] == 3
    assert arrays["stats/backbone/norm/batch_stats@mean"].all()
    assert "params/head/hint/embedding" in arrays


def test_a_module_that_takes_only_its_input():
    network = Network(parts.Patches(), nn.Sequential([lambda maps: maps[8], nn.Dense(5)]))
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), (8, 8)))
    assert shapes[0]["head"]["layers_1"]["kernel"].shape == (4, 5)


def test_a_postprocess_replaces_nms_in_prediction(plain, photos):
    prediction = plain.load()(photos / "JPEGImages/test_0000.jpg", threshold=0)
    same_class = prediction.class_ids[:, None] == prediction.class_ids
    assert len(prediction) == 16 * 3
    assert np.triu(ops.iou(prediction.boxes, prediction.boxes) * same_class, 1).max() > 0.8


@pytest.mark.slow
def test_and_in_exports(plain, photos, tmp_path):
    image, file = photos / "JPEGImages/test_0000.jpg", tmp_path / "model.onnx"
    detect.export(plain.workdir, file, trust=TRUST)
    assert_allclose(
        detect.load(file)(image, 0.01).scores, plain.load()(image, 0.01).scores, atol=1e-5
    )
    with pytest.raises(UserError, match="own postprocess"):
        detect.export(plain.workdir, file, nms=False, trust=TRUST)


@pytest.mark.slow
def test_a_converter_of_ones_own_fills_a_backbone_that_freezes_whole(train, tmp_path):
    names = "weight", "bias", "running_mean", "running_var"
    state = {f"bn.{name}": np.full(4, value, np.float32) for value, name in enumerate(names, 1)}
    safetensors.numpy.save_file(
        state | {"conv.weight": np.ones((4, 3, 8, 8))}, file := tmp_path / "w.safetensors"
    )
    arrays = arrays_of(train(tmp_path / "run", {"pretrained": file, "train.freeze": "backbone"}))
    assert_array_equal(arrays["params/backbone/norm/bias"], 2)
    assert_array_equal(arrays["stats/backbone/norm/batch_stats@mean"], 3)


@pytest.mark.slow
def test_a_teacher_is_used_checked_and_never_saved(train, plain, photos, tmp_path):
    teacher, entries = shutil.copytree(plain.workdir, tmp_path / "teacher"), []
    overrides = CURIOUS | {"teacher": teacher, "init": plain.workdir, "train.init_rate": 1.0}
    student = train(tmp_path / "student", overrides, callback=entries.append)
    for name in ("from_teacher", "lag"):  # The student starts as its teacher.
        first, *later = (entry.scalars[name] for entry in entries)
        assert first < 1e-6 < 1e-4 < min(later)
    assert entries[0].images["input"].shape == (32, 32, 3) and "map" in entries[-1].scores
    assert arrays_of(student).keys() == arrays_of(plain).keys()

    saved = store.load(teacher, TRUST)
    saved.params["head"]["boxes"]["bias"] = np.ones(4, np.float32)
    store.save(teacher / "model", saved.spec, *saved.weights)
    with pytest.raises(UserError, match=r"code\.teacher"):
        train(tmp_path / "student", overrides)
    shutil.rmtree(teacher)
    assert len(student.load()(photos / "JPEGImages/test_0000.jpg", 0))


@pytest.mark.slow
def test_a_teacher_must_be_there_used_and_of_the_same_classes(train, plain, demo_model, tmp_path):
    for overrides, cause in [
        (CURIOUS, "Name its model"),
        ({"teacher": plain.workdir}, "would not use the teacher"),
        (CURIOUS | {"teacher": demo_model}, "The teacher's classes"),
        ({"task.fn": parts.doubled, "train.repeats": 2}, "needs train.repeats=1"),
        ({"train.writers": "wand"}, "Did you mean wandb"),
    ]:
        with pytest.raises(UserError, match=cause):
            train(tmp_path, overrides)


@pytest.mark.slow
def test_a_whole_task_still_gets_a_model_scores_and_a_report(train, plain, tmp_path):
    run = train(tmp_path, {"task.fn": parts.doubled, "task.factor": 3})
    assert_allclose(
        read_metrics(tmp_path)[0]["loss"], 3 * read_metrics(plain.workdir)[0]["loss"], 1e-5
    )
    assert read_metrics(tmp_path)[-1]["mine"] == 3 and "map" in read_metrics(tmp_path)[-1]
    assert run.scores["split"] == "test" and (tmp_path / "report.html").exists()
    assert run.load().classes == plain.load().classes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "said", "micro_batches"),
    [
        (parts.nan_in_the_loss, "In step 1, bad_loss was nan", 1),
        (parts.nan_in_the_gradient, "In step 1, the gradient of backbone/conv/kernel", 2),
    ],
)
def test_the_advised_command_finds_the_line_of_a_nan(loss, said, micro_batches, train, tmp_path):
    with pytest.raises(UserError, match=said) as error:
        train(tmp_path / "a run", {"loss.fn": loss, "train.micro_batches": micro_batches})
    _, *command = shlex.split(str(error.value).partition("run: ")[2])
    status, out, _ = run_cli(*command)
    line = inspect.getsourcelines(loss)[1] + 2
    assert status == 1 and f"line {line}, in {loss.__name__}" in out.splitlines()[-2]
    assert "--trust" in refusal(*command[:2])


@pytest.mark.slow
def test_flaxs_batch_norm_has_the_same_statistics_on_two_devices(photos, tmp_path):
    words = "-m", "detect", "train", f"--config={parts.__file__}", f"--data={photos}"
    means = []
    for count in (1, 2):
        python(
            *words, f"--workdir={tmp_path / str(count)}", "--config.train.steps=1", devices=count
        )
        means.append(store.load(tmp_path / str(count), TRUST).stats["backbone"]["norm"])
    jax.tree.map(functools.partial(assert_allclose, rtol=1e-4), *means)
