"""What the shipped configs learn, choose and refuse."""

import json
import re

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from detect import UserError, assemble, nets
from detect.assemble.auto import training_sizes
from detect.assemble.config import load_config
from detect.data import Dataset, Samples
from detect.engine import devices
from detect.inference.pipeline import Pipeline
from detect.models import build, store
from detect.models.spec import output_shapes
from tests.helpers import TINY, cli_json, flags, read_metrics, refusal, spec_of

DINOV2 = {"model.backbone.fn": "detect.nets:DINOv2"}


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(("family", "steps"), [("yolov1", 1000), ("yolov2", 500)])
def test_each_family_learns_the_demo_data(family, steps, tmp_path):
    words = f"--config={family}_demo", f"--workdir={tmp_path}", f"--config.train.steps={steps}"
    assert cli_json("train", *words)["map"] >= 0.7
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()
    assert set(tags["scalars"]) >= {"class_loss", "object_loss", "noobject_loss", "coord_loss"}
    if family == "yolov1":
        assert set(tags["histograms"]) == {"iou", *(f"boxes_delta_{field}" for field in "xywh")}
        assert "only inputs of 96" in refusal("eval", tmp_path, "--image-size=128")
    else:
        assert cli_json("eval", tmp_path, "--image-size=112")["map"] >= 0.7
        assert "Try 96" in refusal("eval", tmp_path, "--image-size=100")


def test_multi_scale_sizes_are_darknets():
    for name in ("yolov2_voc", "yolo9000"):
        assert training_sizes(load_config(name)) == [(side, side) for side in range(320, 609, 32)]


@pytest.mark.parametrize("backbone", ["DINOv2", "ResNet18", "ResNet50", "VGG16", "darknet19"])
@pytest.mark.parametrize(
    ("config", "cells"), [("ssd300_voc", 38), ("yolov1_voc", 1), ("yolov2_voc", 13)]
)
def test_any_backbone_goes_under_any_head(backbone, config, cells):
    spec = spec_of(config, 2, {"model.backbone.fn": f"detect.nets:{backbone}"})
    outputs = output_shapes(build(**spec), (spec["image_size"],) * 2)
    assert (outputs[0] if config == "ssd300_voc" else outputs).shape[:2] == (cells, cells)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("head.context", 8, "odd"), ("backbone.width", 100, "of 64"), ("backbone.taps", (), "from 1")],
)
def test_a_network_that_cannot_be_built_is_refused(key, value, message, photos, tmp_path):
    parts = {"model.backbone.fn": "detect.nets:DINOv2", "model.head.fn": "detect.nets:pyramid_head"}
    words = flags(parts | {f"model.{key}": value, "model.stride": 16, "pretrained": "none"})
    words += "--config=yolov2_quick", f"--data={photos}", f"--workdir={tmp_path}"
    assert message in refusal("train", *words)


def test_a_config_says_where_to_get_its_weights(photos, tmp_path):
    message = refusal("train", "--config=yolov2_voc", f"--data={photos}", f"--workdir={tmp_path}")
    assert "darknet19_448.conv.23" in message and "--config.pretrained=none" in message


@pytest.mark.slow
@pytest.mark.optimised
def test_a_classifier_learns_goes_on_larger_and_starts_a_detector(
    photos, class_folders, demo_model, tmp_path
):
    small = {
        "model.backbone.fn": "detect.nets:small_darknet",
        "model.backbone.filters": (16, 32, 48, 64),
    }
    classify = small | {
        "model.stride": 16,
        "optimizer.fn": "detect.engine:adamw",
        "train.batch_size": 16,
    }
    classify |= {
        "augment.scales": (1.0, 1.1),
        "optimizer.learning_rate": 0.005,
        "schedule.fn": "detect.engine:cosine",
    }

    def train(config, workdir, data, *words):
        return cli_json(
            "train",
            f"--config={config}",
            f"--data={data}",
            f"--workdir={tmp_path / workdir}",
            *words,
        )

    scores = train(
        "darknet19_imagenet",
        "a",
        "drawn:labels",
        f"--init={demo_model}",
        *flags(classify | {"model.image_size": 64, "train.steps": 250}),
    )
    assert 0.5 < scores["top1"] < scores["top5"]  # Chance is 1 in 6.
    larger = flags(
        classify | {"model.image_size": 80, "train.steps": 2, "optimizer.learning_rate": 1e-5}
    )
    assert (
        train("darknet19_448", "b", "drawn:labels", f"--init={tmp_path / 'a'}", *larger)["top1"]
        > 0.4
    )

    still = flags(small | {"train.steps": 1, "optimizer.learning_rate": 0.0})
    train("yolov2_demo", "c", photos, f"--init={tmp_path / 'b'}", *still)
    before, after = (
        store.load(tmp_path / name).params["backbone"]["conv3"]["kernel"] for name in "bc"
    )
    assert (before == after).all()
    assert "needs boxes" in refusal(
        "train", "--config=demo", f"--data={class_folders}", f"--workdir={tmp_path / 'd'}"
    )


@pytest.mark.slow
def test_finetune_stores_its_choices_and_resumes_with_them(photos, from_hub, tmp_path):
    from_hub("facebook/detr-resnet-50")
    command = "train", f"--data={photos}", f"--workdir={tmp_path}"
    cli_json(*command, "--config.train.steps=1")
    chosen = json.loads((tmp_path / "config.json").read_bytes())
    assert (chosen["model"]["image_size"], chosen["train"]["batch_size"]) == ([384, 384], 4)
    assert chosen["train"]["freeze"] == ["backbone"] and chosen["train"]["repeats"] > 1
    cli_json(*command)  # It does not choose a length again.
    assert read_metrics(tmp_path)[-1]["step"] == 1


@pytest.mark.parametrize(
    ("name", "overrides", "accelerator", "rate", "frozen"),
    [
        ("finetune", DINOV2, False, 0.015, ["backbone"]),
        ("finetune", DINOV2, True, 0.015, ["backbone/stem*", "backbone/block[1-6]"]),
        ("finetune_best", {"pretrained": "none"}, False, 1, []),
        ("finetune", {}, True, 0.05, ["backbone/stem*", "backbone/stage1_*", "backbone/*_norm"]),
        ("ssd300_quick", DINOV2, True, 0.015, []),
    ],
)
def test_a_pretrained_backbone_learns_slowly_in_any_config(
    name, overrides, accelerator, rate, frozen, photos, monkeypatch
):
    monkeypatch.setattr(devices, "is_accelerator", lambda: accelerator)
    config = load_config(name, overrides | {"data.sources": [photos]})
    plan = assemble.build_plan(assemble.resolve(config, assemble.read_data(config)))
    factors = plan.learning_rate_factors
    assert (factors.get("backbone", 1), plan.freeze) == (rate, frozen)
    assert factors.get("head") == factors.get("neck") == (5 if frozen == ["backbone"] else None)


@pytest.mark.slow
def test_finetuning_follows_the_model_that_it_starts_from(photos, demo_model, tmp_path):
    words = "--config=finetune", f"--data={photos}", f"--init={demo_model}", f"--workdir={tmp_path}"
    for steps in (1, 2):  # The second resumes as the SSD that it is, not as finetune's own model.
        still = {"train.steps": steps, "optimizer.learning_rate": 0.0, "train.average_decay": 0.0}
        assert cli_json("train", *words, *flags(still))["map"] > 0.8  # Three of its six classes.
    assert [entry["step"] for entry in read_metrics(tmp_path)] == [1, 2]


def test_check_and_anchors_on_data(photos, tmp_path):
    report = cli_json("check", photos, "--config=demo", *flags(TINY))
    assert report["splits"]["train"]["images"] == 12 and not report["errors"]
    assert (
        0 < report["fit"]["too_small"] < report["fit"]["boxes"]
        and report["fit"]["anchor_recall"] > 0.5
    )
    fitted = cli_json("anchors", f"--data={photos}", "-k", "3")
    assert np.shape(fitted["sizes"]) == (3, 2) and 0.7 < fitted["mean_iou"] < 1
    assert len(cli_json("anchors", "--config=yolov2_voc")["boxes"]) == 13 * 13 * 5
    assert "--data" in refusal("anchors", "--config=finetune")


@pytest.mark.parametrize(("centres", "loss"), [("sigmoid", "yolov2_loss"), ("anchor", "iou_loss")])
def test_following_a_yolov2_takes_its_loss_and_whole_images(centres, loss, photos, tmp_path):
    spec = spec_of("yolov2_demo", 2, {"model.anchors": [(9, 9)], "model.centres": centres})
    store.save(tmp_path, spec, {}, {})
    config = load_config("finetune", {"init": tmp_path, "data.sources": [photos]})
    config = assemble.resolve(config, assemble.read_data(config), assemble.load_start(config))
    assert json.loads(json.dumps(config, allow_nan=False))["loss"]["fn"].endswith(loss)
    assert config["augment"]["fn"].endswith("darknet_augment")
    assert (config["train"]["crop_size"], config["train"]["repeats"]) == ([], 1)


@pytest.mark.parametrize(
    ("name", "shapes", "sides", "image_size", "crop_size", "stride"),
    [
        ("finetune", [(512, 640)], (14, 90), [512, 640], [320, 320], 8),  # Small objects.
        ("finetune", [(3000, 4000)], (900, 1000), [288, 384], [288, 320], 16),  # Large ones.
        ("finetune", [(480, 640), (640, 480)], (20, 470), [640, 640], [480, 480], 8),  # Both.
        ("finetune", [(200, 416)], (20, 20), [224, 416], [224, 320], 8),  # No more detail to show.
        ("finetune", [(3000, 4000)], (62, 200), [768, 1024], [320, 320], 8),  # They would vanish.
        ("finetune_small", [(512, 640)], (14, 90), [384, 480], [320, 320], 8),
    ],
)
def test_sizes_follow_the_images_and_their_objects(
    name, shapes, sides, image_size, crop_size, stride
):
    boxes, sizes = [[[0, 0, side, side] for side in sides]] * 8, (shapes * 8)[:8]
    samples = Samples.from_lists("ab", "stuvwxyz", None, sizes, boxes, [[0, 1]] * 8)
    config = load_config(name, {"data.val_split": "none"})
    run_data = assemble.RunData.of(config, Dataset(("a", "b"), {"train": samples}))
    config = assemble.resolve(config, run_data)
    assert (config["model"]["image_size"], config["model"]["stride"]) == (image_size, stride)
    assert config["train"]["crop_size"] == crop_size


def test_a_backbone_that_is_given_as_an_object_loads_without_trust(tmp_path):
    spec = spec_of("yolov2_quick", 1, {"model.backbone.fn": nets.ResNet18})
    assert spec["backbone"]["fn"] == "detect.nets:ResNet18"
    store.save(tmp_path, spec | {"backbone": {"fn": "detect.nets.resnet:ResNet18"}}, {}, {})
    assert store.load(tmp_path).spec["backbone"]["fn"] == "detect.nets:ResNet18"


def test_thousands_of_boxes_in_most_images_are_refused_with_the_limit():
    boxes = np.tile([1.0, 1, 5, 5], (3, 10_000, 1))
    crowded = Samples.from_lists("a", "xyz", None, [(9, 9)] * 3, boxes, np.zeros((3, 10_000)))
    config = load_config("demo")
    with pytest.raises(UserError, match="up to 2,000 in each"):
        assemble.resolve(config, assemble.RunData.of(config, Dataset(("a",), {"all": crowded})))


@pytest.mark.parametrize(("precision", "is_full"), [("float32", True), ("bfloat16", False)])
def test_float32_asks_accelerators_for_full_precision(precision, is_full, photos):
    config = load_config("demo", TINY | {"data.sources": [photos], "train.precision": precision})
    config = assemble.resolve(config, run_data := assemble.read_data(config))
    task = assemble.build_task(config, run_data.splits, None, assemble.build_evaluator(config))
    weights, keys = jax.eval_shape(task.init, key := jax.random.key(0)), jax.random.split(key, 4)
    batch = jax.tree.map(lambda x: x[0], task.batch(0, np.arange(4)[None]))
    gradient = jax.grad(lambda *x: task.loss(*x, batch, keys, 0, (32, 32))[0].terms["box_loss"][0])
    pipeline = Pipeline.of(config["model"], precision, None)
    for program in (
        jax.jit(gradient).lower(*weights),
        jax.jit(lambda *x: pipeline.outputs(*x)).lower(weights, np.zeros((1, 32, 32, 3), "u1")),
    ):
        convolutions = re.findall("stablehlo.convolution.*", program.as_text())
        assert convolutions and {"HIGHEST" in line for line in convolutions} == {is_full}
