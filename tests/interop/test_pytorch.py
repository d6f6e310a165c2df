"""`detect import` of PyTorch's SSD300 files, without PyTorch."""

import sys

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from detect import UserError
from detect.common import pytrees
from detect.interop import pytorch
from detect.models import build, store
from detect.models.spec import output_shapes
from tests.helpers import cli_json, refusal

WIDTHS = [3, 64, 64, 128, 128, 256, 256, 256, *[512] * 6, 1024, 1024]
WIDTHS += [256, 512, 128, 256, 128, 256, 128, 256]
SIDES = [3] * 14 + [1] + [1, 3] * 4
VGG = [0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28, 31, 33]
LEVELS = [(512, 4), (1024, 6), (512, 6), (256, 6), (256, 4), (256, 4)]
PORTS = {
    "ssd.pytorch": (
        [f"vgg.{i}" for i in VGG] + [f"extras.{i}" for i in range(8)],
        ("L2Norm.weight", "loc", "conf"),
    ),
    "torchvision": (
        [f"backbone.features.{i}" for i in VGG[:10]]
        + [f"backbone.extra.0.{i}" for i in (1, 3, 5, 7.1, 7.3)]
        + [f"backbone.extra.{i}.{j}" for i in (1, 2, 3, 4) for j in (0, 2)],
        (
            "backbone.scale_weight",
            *(f"head.{x}_head.module_list" for x in ("regression", "classification")),
        ),
    ),
}


def state_dict(port, outputs):
    """Returns random tensors, for `outputs` classes including the background."""
    layers, (l2_norm, boxes, logits) = PORTS[port]
    shapes = dict(zip(layers, zip(WIDTHS[1:], WIDTHS, SIDES, SIDES, strict=False), strict=True))
    for level, (width, priors) in enumerate(LEVELS):
        shapes[f"{boxes}.{level}"] = (priors * 4, width, 3, 3)
        shapes[f"{logits}.{level}"] = (priors * outputs, width, 3, 3)
    rng = np.random.default_rng(0)
    state = {l2_norm: rng.random(512, "f")}
    for name, shape in shapes.items():
        state |= {
            f"{name}.weight": rng.random(shape, "f"),
            f"{name}.bias": rng.random(shape[0], "f"),
        }
    return state


def imported(folder, state, *options):
    safetensors.numpy.save_file(state, folder / "ssd.safetensors")
    cli_json("import", folder / "ssd.safetensors", f"--out={folder / 'model'}", *options)
    return store.load(folder / "model")


@pytest.fixture(scope="module")
def two_classes():
    return state_dict("ssd.pytorch", 3)


@pytest.fixture
def read(monkeypatch, tmp_path):
    """Imports tensors that are in memory, with a file of these names."""

    def read(state, names="a\nb"):
        (file := tmp_path / "names.txt").write_text(names, "utf-8")
        monkeypatch.setattr(pytorch, "read_state_dict", lambda _: dict(state))
        return pytorch.import_pytorch(file, file)

    return read


@pytest.mark.parametrize(
    ("port", "outputs", "checksum", "names", "nms"),
    [
        ("ssd.pytorch", 21, 189747.5618, "voc.names", (200, 4000)),
        ("torchvision", 91, 187074.3979, "coco.names", (400, 200)),
    ],
)
@pytest.mark.slow
def test_each_port_keeps_its_conventions(
    port, outputs, checksum, names, nms, tmp_path, reference_data
):
    state = state_dict(port, outputs)
    saved = imported(tmp_path, {f"module.{k}": x for k, x in state.items()})
    spec, params = saved.spec, saved.params

    model = build(**spec)
    priors = np.vstack(
        [x.reshape(-1, 4) for x in model.anchors(output_shapes(model, (300, 300)), (300, 300))]
    )
    assert (1 + np.arange(8732) % 7) @ priors @ [1, 2, 3, 4] == pytest.approx(checksum, abs=0.01)
    assert spec["backbone"]["mean"] == pytest.approx([123, 117, 104], abs=0.002)
    assert spec["backbone"]["std"] == [1, 1, 1]
    assert (spec["nms"]["max_candidates"], spec["nms"]["max_detections"]) == nms
    assert (spec["clip_boxes"], saved.partial) == (port == "torchvision", False)
    published = (reference_data / "darknet/data" / names).read_text("utf-8").splitlines()
    named = [name for name in spec["classes"] if not name.startswith("N/A")]
    assert len(set(spec["classes"])) == outputs - 1
    # darknet calls six of COCO's classes by VOC's names.
    assert sum(a != b for a, b in zip(named, published, strict=True)) == 6 * (outputs == 91)

    layers, (l2_norm, boxes, logits) = PORTS[port]
    head, fields = params["head"], 4 + outputs
    assert (
        params["backbone"]["fc6"]["kernel"][0, 2, 7, 5] == state[f"{layers[13]}.weight"][5, 7, 0, 2]
    )
    assert_array_equal(head["extra4_2"]["bias"], state[f"{layers[20]}.bias"])
    assert_array_equal(head["l2_norm"]["scale"], state[l2_norm])
    assert head["output2"]["bias"][5 * fields + 3] == state[f"{boxes}.2.bias"][5 * 4 + 3]
    kernel = state[f"{logits}.1.weight"][2 * outputs + 9]
    assert_array_equal(
        head["output1"]["kernel"][..., 2 * fields + 4 + 9], kernel.transpose(1, 2, 0)
    )


@pytest.mark.slow
def test_other_classes_are_numbered_and_get_cocos_priors(two_classes, tmp_path):
    spec = imported(tmp_path, {name: x.astype("f2") for name, x in two_classes.items()}).spec
    assert (spec["classes"], spec["priors"]["sizes"][:2]) == (["1", "2"], [21, 45])


def test_names_may_begin_with_the_background(two_classes, read):
    assert read(two_classes, "cat\ndog\n").spec["classes"] == ["cat", "dog"]
    assert read(two_classes, "background\ncat\ncat\n").spec["classes"] == ["cat (1)", "cat (2)"]
    with pytest.raises(UserError, match="lists 1 classes, but the weights have 2"):
        read(two_classes, "cat")


def test_the_backbone_alone_can_only_initialise_training(two_classes, tmp_path):
    vgg = {k.removeprefix("vgg."): x for k, x in two_classes.items() if k.startswith("vgg.")}
    saved = imported(tmp_path, vgg)
    assert saved.partial and len(pytrees.flatten(saved.params)) == len(vgg) == 30
    assert_array_equal(saved.params["backbone"]["fc7"]["bias"], vgg["33.bias"])
    assert "--init" in refusal("export", tmp_path / "model", "--format=onnx", f"--out={tmp_path}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conf.5.bias": None}, "it has no conf.5.bias"),
        ({"extras.8.weight": np.zeros(1)}, "it also has extras.8.weight"),
        ({"loc.0.bias": np.zeros(18)}, "other shapes"),
        ({"extras.7.bias": np.zeros(128)}, r"extra5_2/bias has shape \(128,\), and not \(256,\)"),
        ({"vgg.0.bias": np.full(64, np.nan)}, "not finite"),
        ({"vgg.0.weight": None}, "does not hold"),
    ],
)
def test_another_network_is_refused(change, message, two_classes, read):
    with pytest.raises(UserError, match=message):
        read({name: x for name, x in (two_classes | change).items() if x is not None})


def test_files_that_cannot_be_read_are_refused(tmp_path, monkeypatch):
    def message(name, *options):
        return refusal("import", tmp_path / name, f"--out={tmp_path / 'model'}", *options)

    for name in ("page.safetensors", "page.pth"):
        (tmp_path / name).write_text("<html>Sign in</html>", "utf-8")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "no such file" in message("gone.pth")
    assert "not a complete safetensors file" in message("page.safetensors")
    assert "[torch]" in message("page.pth")
    assert "for darknet's weights" in message("page.pth", "--resize=letterbox")
    assert not (tmp_path / "model").exists()
