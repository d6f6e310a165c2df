"""Open vocabularies, through the commands."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import detect
from detect.data import synthetic
from detect.interop import clip_tokens, named
from detect.models import store
from tests.helpers import cli_json, refusal
from tests.interop.owl_checkpoints import VOCABULARY, write_checkpoint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("owl") / "tiny")


@pytest.fixture(scope="module")
def model(folder):
    return f"hf:{folder}"


def queries(model, classes):
    return named.open_model(model, classes).params["head"]["queries"]


def test_a_name_becomes_a_phrase_unless_it_is_one():
    prompts = map(clip_tokens.prompt, ["ant_hill", "Pottedplant", "An ant"])
    assert [*prompts] == ["a photo of a ant hill", "a photo of a potted plant", "An ant"]


def test_text_is_lowered_and_merged(folder):
    files = folder / "vocab.json", folder / "merges.txt"
    [tokens] = clip_tokens.tokenise(["A Cat  can"], *files, limit=16)
    words = [VOCABULARY[token] for token in tokens]
    assert words == ["<|startoftext|>", "a</w>", "cat</w>", "ca", "n</w>", "<|endoftext|>"]


def test_a_names_embedding_does_not_depend_on_the_others(model):
    together = queries(model, ["a long name", "cat"])
    assert_allclose(together[:, 1:], queries(model, ["cat"]), atol=1e-5)
    assert np.abs(together[:, 0] - together[:, 1]).max() > 0.01


def test_it_predicts_by_name_with_its_own_threshold(model, photos):
    detector = detect.load(model, classes="cat, a red hat")
    assert (detector.classes, detector.threshold) == (("cat", "a red hat"), 0.12)
    image = next((photos / "JPEGImages").iterdir())
    prediction, everything = detector(image), detector(image, threshold=0)
    assert (
        len(prediction) and prediction.records() == everything[everything.scores > 0.12].records()
    )


def test_eval_takes_the_classes_of_the_data(model, photos):
    assert [*cli_json("eval", model, f"--data={photos}")["per_class"]] == sorted(
        synthetic.CLASSES[:3]
    )
    assert "has no labels of cat" in refusal("eval", model, f"--data={photos}", "--classes=cat")


def test_mistakes_are_named(model, folder, tmp_path):
    with pytest.raises(detect.UserError, match="has 23 tokens, and this model reads up to 22"):
        detect.load(model, classes=["a " + "x" * 22])
    with pytest.raises(detect.UserError, match="list of classes is empty"):
        detect.load(model, classes=" , ")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}), "utf-8")
    with pytest.raises(detect.UserError, match="of type bert"):
        detect.load(f"hf:{tmp_path}")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "stablehlo"])
def test_it_exports(model, format, tmp_path):
    out = tmp_path / f"model.{format}"
    cli_json("export", model, "--classes=cat,dog", f"--format={format}", f"--out={out}")
    assert out.stat().st_size > 10_000


@pytest.mark.slow
def test_init_starts_from_the_names_of_the_data_and_keeps_the_tower(model, photos, tmp_path):
    words = f"--init={model}", f"--data={photos}", f"--workdir={tmp_path}", "--epochs=4"
    cli_json("train", *words, "--config.data.val_split=none")
    trained = store.load(tmp_path)
    start = named.open_model(model, trained.spec["classes"])
    changes = {path: np.abs(x - start.arrays[path]).max() for path, x in trained.arrays.items()}
    assert 0 < changes["params/head/queries"] < 0.05
    assert changes["params/backbone/block1/qkv/kernel"] == 0
    assert detect.load(tmp_path).threshold == 0.3
