"""Working with results in Python, and choosing among a model's classes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import detect
from detect.data import synthetic
from detect.inference.prediction import Labels, Prediction
from detect.inference.uncertainty import expected_corrections
from tests.helpers import cli_json, refusal

BOXES = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def prediction():
    labels = Labels(["dog", "cat", "dog"])
    return Prediction(BOXES, np.array([0.9, 0.5, 0.25]), np.array([1, 0, 1]), labels, "a", (20, 20))


def test_labels_compare_with_a_name_and_are_still_a_list(prediction):
    labels = prediction.labels
    assert_array_equal(labels == "dog", [True, False, True])
    assert_array_equal(labels != "dog", [False, True, False])
    assert labels == ["dog", "cat", "dog"] and labels != ["dog"]
    assert (labels.count("dog"), labels[-1], labels[1:]) == (2, "dog", ["cat", "dog"])
    assert json.dumps(labels) == '["dog", "cat", "dog"]'


@pytest.mark.parametrize("index", [np.s_[::2], [0, 2], np.array([True, False, True])])
def test_an_index_selects_every_column(prediction, index):
    dogs = prediction[index]
    assert_array_equal(dogs.boxes, BOXES[::2])
    assert (dogs.scores.tolist(), dogs.class_ids.tolist()) == ([0.9, 0.25], [1, 1])
    assert (dogs.labels == "dog").all() and (dogs.image, dogs.size) == ("a", (20, 20))


def test_an_empty_selection_can_be_selected_from(prediction):
    nothing = prediction[prediction.labels == "cow"]
    assert nothing[nothing.labels == "dog"].boxes.shape == prediction[[]].boxes.shape == (0, 4)


def test_iterating_gives_what_one_index_does(prediction):
    assert [x[1:] for x in prediction] == [prediction[i][1:] for i in range(3)]
    assert prediction[1].box.tolist() == [4, 5, 6, 7] and prediction[1][1:] == (0.5, 0, "cat")


@pytest.mark.slow
def test_supervision_takes_a_prediction(prediction):
    supervision = pytest.importorskip("supervision")
    theirs = prediction.to_supervision()
    assert_array_equal(theirs[theirs["class_name"] == "dog"].xyxy, BOXES[::2])
    assert supervision.BoxAnnotator().annotate(np.zeros((20, 20, 3), np.uint8), theirs).any()
    assert len(prediction[:0].to_supervision()) == 0


def test_scores_near_the_threshold_are_the_uncertain_ones(prediction):
    assert expected_corrections(prediction, 0.5) == pytest.approx(0.1 + 0.5 + 0.25)
    assert expected_corrections(prediction[2:], 0.25) == pytest.approx(0.5)


def test_chosen_classes_give_the_same_objects_under_new_ids(demo_model):
    images = list(synthetic.draw_samples("val", 6).pictures)
    everything = detect.load(demo_model)
    names = everything.classes[2], everything.classes[0]
    chosen = detect.load(demo_model, classes=[name.upper() for name in names])
    assert chosen.classes == names
    pairs = list(zip(everything(images), chosen(images), strict=True))
    for whole, part in pairs:
        assert part.records() == whole[np.isin(whole.labels, names)].records()
        assert [names[i] for i in part.class_ids] == part.labels
    assert 0 < sum(len(part) for _, part in pairs) < sum(len(whole) for whole, _ in pairs)


def test_eval_scores_only_the_chosen_classes(demo_model, photos):
    command = "eval", demo_model, f"--data={photos}", "--split=val"
    expected = cli_json(*command)["per_class"]["circle"]
    assert cli_json(*command, "--classes=circle")["per_class"] == {"circle": expected}
    image = next((photos / "JPEGImages").iterdir())
    assert "Did you mean circle?" in refusal("predict", demo_model, image, "--classes=circel")
