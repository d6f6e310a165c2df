import json

import numpy as np
import pytest

import detect
from detect.data import Results, Samples, synthetic
from detect.metrics.tree import score_on_tree
from tests import compilation
from tests.helpers import cli_json, flags, read_metrics, refusal


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("joint")
    with compilation.optimised():
        cli_json("train", "--config=yolo9000_demo", f"--workdir={workdir}")
    return workdir


@pytest.mark.slow
@pytest.mark.optimised
def test_labels_alone_teach_three_classes(joint, tmp_path):
    scores = json.loads((joint / "scores.json").read_bytes())
    without = cli_json(
        "train",
        "--config=yolo9000_demo",
        f"--workdir={tmp_path}",
        "--config.data.label_sources=",
        "--config.train.batch_size=12",
        "--config.train.steps=900",
    )
    assert scores["map_without_boxes"] >= 0.6 and without["map_with_boxes"] > 0.6
    assert without["map_without_boxes"] < scores["map_without_boxes"] - 0.25


@pytest.mark.slow
def test_the_hierarchy_threshold_sets_the_depth(joint, photos):
    def labels(threshold):
        found = cli_json(
            "predict", joint, photos / "JPEGImages", f"--hierarchy-threshold={threshold}"
        )
        return {one["label"] for one in found}

    assert labels(0) and labels(0) <= set(synthetic.CLASSES)
    assert labels(1) and labels(1) <= set(synthetic.TREE)


@pytest.mark.slow
def test_inner_nodes_are_scored_by_their_descendants(joint, photos, tmp_path):
    (tmp_path / "coarse.map").write_text("0\n2\n0\n", "utf-8")  # circle, cross and ring.
    scores = cli_json(
        "eval", joint, f"--data={photos}", "--split=train", f"--map={tmp_path / 'coarse.map'}"
    )
    assert scores["per_class"].keys() == {"round", "spiky"} and scores["map"] > 0.7


def test_an_object_counts_as_its_ancestors():
    boxes = [[0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]]
    truth = Samples.from_lists(
        ["animal", "car", "dog", "cat"], [0], None, [(99, 99)], [boxes], [[0, 2, 3]]
    )
    found = Results(
        np.zeros(5, int),
        np.array([*boxes, boxes[1], boxes[0]]),
        np.ones(5),
        np.array([0, 0, 0, 2, 3]),
    )
    scores = score_on_tree("voc", truth, found, {"parents": [-1, -1, 0, 0], "with_boxes": [2]})
    assert scores["per_class"] == {"animal": 1, "dog": 1, "cat": 0}
    assert (scores["map_with_boxes"], scores["map_without_boxes"]) == (1, 0)


def test_a_class_outside_the_tree_is_named(photos, tmp_path):
    (tmp_path / "tree.yaml").write_text("round: [circle, ring]\n", "utf-8")
    words = f"--data={photos}", f"--tree={tmp_path / 'tree.yaml'}", f"--workdir={tmp_path}"
    assert "no node for 'cross'" in refusal("train", "--config=yolo9000_quick", *words)
    assert "cannot use --tree" in refusal("train", "--config=demo", *words)


@pytest.mark.slow
def test_the_hierarchical_classifier(class_folders, tmp_path):
    small = {
        "model.backbone.fn": "detect.nets:small_darknet",
        "model.stride": 16,
        "model.image_size": 32,
    }
    words = flags(small | {"train.steps": 2, "train.batch_size": 2})
    scores = cli_json(
        "train",
        "--config=darknet19_imagenet",
        f"--data={class_folders}",
        "--tree=drawn:tree",
        f"--workdir={tmp_path}",
        *words,
    )
    assert scores["top5"] == 1  # There are three classes.
    found = detect.load(tmp_path, hierarchy_threshold=0.99)(np.zeros((40, 50, 3), np.uint8), 0.0)
    assert len(found) == 1 and found.labels[0] in synthetic.TREE


@pytest.mark.slow
def test_the_full_config_takes_a_step_on_darknets_tree(
    reference_data, photos, class_folders, tmp_path, monkeypatch
):
    compilation.repeat_first_weights(monkeypatch)
    (tmp_path / "shapes.map").write_text("5177\n3768\n9000\n", "utf-8")
    overrides = {"pretrained": "none", "data.map": tmp_path / "shapes.map", "model.image_size": 64}
    overrides |= {
        "train.multi_scale": (),
        "train.steps": 1,
        "train.batch_size": 5,
        "data.val_split": "none",
    }
    tree = reference_data / "darknet/data/9k.tree"
    run = detect.train(
        "yolo9000",
        data=photos,
        label_data=class_folders,
        tree=tree,
        workdir=tmp_path / "run",
        overrides=overrides,
    )
    (entry,) = read_metrics(run.workdir)
    assert entry["label_loss"] > 0 and entry["class_loss"] > 0 and entry["skipped_steps"] == 0
    assert len(run.config["model"]["classes"]) == 9418 and len(run.scores["per_class"]) <= 3
