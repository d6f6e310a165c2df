"""Named models, and the detector that ships in the package."""

from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import detect
from detect.common import pytrees
from detect.interop import hub, named, owl
from detect.models import build, store
from detect.models.spec import variable_shapes
from detect.models.transfer import initialiser
from tests.helpers import ROOT, cli_json, refusal, spec_of
from tests.oracles.boxes import iou

CHOSEN = {"model.image_size": 64, "model.stride": 8}


def test_the_package_holds_all_of_finetunes_network_but_the_backbone():
    shipped = store.load(named.FOLDER / "voc")
    shapes = pytrees.flatten(variable_shapes(build(**spec_of("finetune", 20, CHOSEN))))
    expected = {path: x.shape for path, x in shapes.items() if "/backbone/" not in path}
    assert {path: x.shape for path, x in shipped.arrays.items()} == expected
    assert sum(file.stat().st_size for file in (named.FOLDER / "voc").iterdir()) < 5e6


def test_another_network_does_not_start_from_it():
    assert named.start_for(spec_of("finetune", 2, CHOSEN | {"model.filters": 32})) is None
    assert named.start_for(spec_of("ssd300_quick", 2)) is None


def test_a_path_wins_over_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert named.is_name("voc") and named.is_open_vocabulary("owlvit")
    for name in ("voc", "owlvit"):
        (tmp_path / name).mkdir()
        assert f"no model at {name}" in refusal("export", name, "--format=onnx", "--out=m.onnx")


def test_a_misspelt_name_is_offered_the_right_one():
    with pytest.raises(detect.UserError, match="Did you mean owlvit"):
        detect.load("owl-vit")


def test_the_list_of_models_agrees_with_the_manual():
    results = (ROOT / "docs/results.md").read_text("utf-8")
    listed = cli_json("models")
    assert [x["name"] for x in listed] == ["voc", "owlvit"]
    assert all(x["licence"] and f"{x['score']:.3f}" in results for x in listed)


def test_without_a_network_the_message_says_where_the_files_go(new_machine, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: 1 / 0)
    names = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
    with pytest.raises(detect.UserError, match=", ".join(names)) as refused:
        detect.load("hf:someone/absent")
    folder = Path(str(refused.value).partition("into the folder ")[2])
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).touch()
    assert hub.download("someone/absent", *owl.FILES) == [folder / name for name in names]


@pytest.fixture
def prediction(reference_data, from_hub, new_machine):
    from_hub("facebook/detr-resnet-50")
    return detect.load("voc")(reference_data / "darknet/data/dog.jpg")


@pytest.mark.slow
@pytest.mark.xfail(raises=AssertionError, reason="The box takes in the handlebars above the dog.")
def test_voc_draws_a_tight_box_round_the_dog(prediction):
    assert iou(prediction.boxes[prediction.labels.index("dog")], [130, 222, 315, 540]) > 0.75


@pytest.mark.slow
def test_voc_finds_each_object_and_exports(prediction, tmp_path):
    assert {"dog", "bicycle", "car"} <= set(prediction.labels)
    cli_json("export", "voc", "--format=onnx", f"--out={tmp_path / 'v.onnx'}", "--image-size=128")


@pytest.mark.slow
def test_each_size_starts_by_computing_what_voc_does(from_hub):
    for repository in ("facebook/detr-resnet-50", "timm/vit_small_patch14_dinov2.lvd142m"):
        from_hub(repository)
    image = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("f")

    def person_logits(config, classes, stride):
        spec = spec_of(config, 0, CHOSEN | {"model.stride": stride}) | {"classes": classes}
        model = build(**spec)
        weights = initialiser(model, classes, named.start_for(spec))(jax.random.key(0))
        logits = jax.jit(model.apply)(*weights, image)[0].logits
        return logits[0, -20:, classes.index("person")]  # The cells of the two coarser levels.

    expected = person_logits("finetune", ["person"], 8)
    assert np.ptp(expected) > 0.1
    assert_allclose(person_logits("finetune_best", ["new", "person"], 16), expected, atol=1e-3)
