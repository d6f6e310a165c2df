import runpy

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from detect.structures import Example, Targets
from tests.helpers import ROOT, cli_json, flags, python, read_metrics

pytestmark = [pytest.mark.slow, pytest.mark.optimised]

EXAMPLES = ROOT / "examples"


def train(name, workdir, overrides):
    """The final scores of an example's run."""
    config = EXAMPLES / f"{name}.py"
    return cli_json("train", f"--config={config}", f"--workdir={workdir}", *flags(overrides))


def count_weights(model):
    return sum(array.size for array in load_file(model / "weights.safetensors").values())


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_is_short(path):
    assert len(path.read_bytes().splitlines()) < (80 if path.stem == "centres" else 100)


def test_a_new_detector_with_a_new_loss_learns_and_predicts(photos, tmp_path):
    assert train("centres", tmp_path, {"train.steps": 500})["map"] > 0.6
    assert read_metrics(tmp_path)[-1].keys() >= {"heat_loss", "box_loss"}
    assert cli_json("predict", tmp_path, photos / "JPEGImages", "--trust=centres")


def test_queries_learn_to_detect_without_nms(photos, tmp_path):
    assert train("detr", tmp_path, {})["map"] > 0.6
    first, *_, last = read_metrics(tmp_path)
    assert last["auxiliary_loss"] < first["auxiliary_loss"] / 2
    assert cli_json("predict", tmp_path, photos / "JPEGImages", "--trust=detr")


def test_a_detector_learns_from_mosaics(tmp_path):
    assert train("mosaic", tmp_path, {"train.steps": 400})["map"] > 0.6


@pytest.mark.parametrize("seed", range(4))
def test_a_mosaic_has_four_images_with_each_box_on_its_object(seed):
    """Green tells the images apart. Red marks an object, off centre so that a flip moves it."""
    shades = np.array([10, 20, 30, 40])
    canvas = np.zeros((4, 40, 40, 3), np.uint8)
    canvas[..., 1] = shades[:, None, None]
    canvas[:, 8:28, 4:24, 0] = 200
    boxes = np.tile([0.1, 0.2, 0.6, 0.7], (4, 1, 1))
    targets = Targets(boxes, np.arange(4)[:, None], np.ones((4, 1), bool), np.full(4, -1))
    example = Example(canvas, np.full((4, 2), 40), targets)
    mosaic = runpy.run_path(str(EXAMPLES / "mosaic.py"))["mosaic"]

    image, found = mosaic(jax.random.key(seed), example, (80, 120), scales=(0.5, 0.6))
    assert found.mask.sum() >= 2
    red, green, _ = np.round(image).transpose(2, 0, 1)
    assert set(shades) <= set(np.unique(green))
    for box, label in zip(found.boxes[found.mask], found.labels[found.mask], strict=True):
        rows, columns = np.nonzero((red > 100) & (green == shades[label]))
        seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(box * np.array([120, 80, 120, 80]), seen, atol=1.5)


def test_a_smaller_student_learns_from_its_teacher_alone(demo_model, tmp_path):
    overrides = {"teacher": demo_model, "loss.share": 1.0, "train.steps": 600}
    assert train("distillation", tmp_path, overrides)["map"] > 0.6
    first, *_, last = read_metrics(tmp_path)
    assert last["class_loss"] == last["box_loss"] == 0
    assert first["agreement"] < 0.45 < last["agreement"]
    assert count_weights(tmp_path / "model") < count_weights(demo_model) / 2


def test_a_loop_of_ones_own_saves_a_model_that_has_learnt(photos, tmp_path):
    *_, progress, score = python(EXAMPLES / "own_loop.py", tmp_path / "model", 400).splitlines()
    assert progress.startswith("step 400 of 400")
    assert float(score.removeprefix("map ")) > 0.6
    assert cli_json("predict", tmp_path / "model", photos / "JPEGImages")
