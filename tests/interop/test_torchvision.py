"""Comparisons with torchvision itself, which run only where it is installed."""

import argparse

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import detect
from detect import data, nets
from detect.common import pytrees
from detect.data.resize import resize
from detect.interop.backbones import BACKBONES, read_backbone
from detect.interop.state_dicts import read_state_dict
from tests.helpers import cli_json, refusal

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
extraction = pytest.importorskip("torchvision.models.feature_extraction")


@pytest.fixture(scope="module")
def dog(reference_data):
    return data.decode(reference_data / "darknet/data/dog.jpg")


def as_tensor(image):
    return torch.tensor(image).permute(2, 0, 1) / 255


def assert_close(ours, theirs):
    assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())


@torch.no_grad()
def test_an_imported_ssd_gives_torchvisions_outputs_and_detections(dog, tmp_path):
    torch.manual_seed(0)
    theirs = torchvision.models.detection.ssd300_vgg16(weights=None, weights_backbone=None).eval()
    for name, tensor in theirs.named_parameters():
        if tensor.ndim == 1:  # These start constant, which would hide a wrong order.
            tensor.add_(0.3 * torch.randn_like(tensor))
        elif name.startswith("head.") and ".0." not in name:  # Else scores tie at 1.
            tensor.mul_(0.3)
    checkpoint = {"model": theirs.state_dict(), "args": argparse.Namespace(epochs=1)}
    torch.save(checkpoint, tmp_path / "ssd.pth")
    cli_json("import", tmp_path / "ssd.pth", f"--out={tmp_path / 'model'}")
    ours, image, raw = detect.load(tmp_path / "model"), resize(dog, (300, 300)), {}
    theirs.head.register_forward_hook(lambda module, inputs, outputs: raw.update(outputs))

    (expected,) = theirs([as_tensor(image)])

    levels = jax.jit(ours.runtime.pipeline.outputs)(ours.runtime.weights, image[None])
    rows = np.vstack([level.reshape(-1, 4 + 91) for level in levels])
    assert_close(rows[:, :4], raw["bbox_regression"][0].numpy())
    assert_close(rows[:, 4:], raw["cls_logits"][0].numpy())
    prediction = ours(image, threshold=0.01)
    # torchvision also reports boxes that clipping has left with no area.
    real = (expected["boxes"][:, 2:] > expected["boxes"][:, :2]).all(1)
    assert real.sum() > 100
    assert_array_equal(prediction.class_ids + 1, expected["labels"][real])
    assert_allclose(prediction.scores, expected["scores"][real], rtol=0, atol=1e-4)
    assert_allclose(prediction.boxes, expected["boxes"][real], rtol=0, atol=0.05)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "wb")

    torch.save({"model": Trap()}, tmp_path / "trap.pth")
    torch.save({"model": Trap()}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.save({"a": torch.ones(99)}, tmp_path / "short.pth", _use_new_zipfile_serialization=False)
    (tmp_path / "short.pth").write_bytes((tmp_path / "short.pth").read_bytes()[:-9])
    (tmp_path / "page.pth").write_text("<html>Sign in</html>", "utf-8")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "trap.pth").read_bytes()[:100])
    (tmp_path / "empty.pth").touch()
    for file in tmp_path.glob("*.pth"):
        assert "would run code" in refusal("import", file, f"--out={tmp_path / 'model'}")
    assert not (tmp_path / "sprung").exists()


def test_the_format_before_torch_1_6_is_read(tmp_path):
    state = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3)).state_dict()
    state["module.a"] = torch.nn.Parameter(torch.arange(3, dtype=torch.bfloat16))
    state["view"] = state["0.weight"].permute(3, 1, 0, 2)[1:, :, ::2]
    checkpoint = {"model": state, "args": argparse.Namespace(epochs=1)}
    torch.save(checkpoint, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    arrays = read_state_dict(tmp_path / "old.pth")
    for name, tensor in state.items():
        expected = tensor.detach().float().numpy()
        assert_array_equal(arrays[name.removeprefix("module.")], expected, strict=True)


STAGES = {f"layer{stage}": 2 * 2**stage for stage in range(1, 5)}


@pytest.mark.parametrize(
    ("backbone", "strides"),
    [
        (nets.ResNet18(), STAGES),
        (nets.ResNet50(), STAGES),
        (nets.VGG16(fc=False), {"features.15": 4, "features.22": 8, "features.29": 16}),
    ],
    ids=["ResNet18", "ResNet50", "VGG16"],
)
@torch.no_grad()
def test_pretrained_backbones_give_torchvisions_feature_maps(backbone, strides, dog, from_hub):
    name = type(backbone).__name__
    path, image = from_hub(BACKBONES[f"detect.nets:{name}"].hub_repository), resize(dog, (160, 224))
    with torch.device("meta"):  # A layer that gets no weights cannot run.
        theirs = torchvision.models.get_model(name).eval()
    state = {key: torch.tensor(x) for key, x in safetensors.numpy.load_file(path).items()}
    theirs.load_state_dict(state, strict=False, assign=True)
    extract = extraction.create_feature_extractor(theirs, list(strides))
    scale = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = extract(scale(as_tensor(image))[None])

    arrays = pytrees.unflatten(read_backbone(path, {}))
    weights = {kind: tree["backbone"] for kind, tree in arrays.items()}
    features = jax.jit(backbone.apply)(weights, image[None].astype("f"))
    for layer, stride in strides.items():
        assert_close(features[stride], expected[layer].permute(0, 2, 3, 1).numpy())
