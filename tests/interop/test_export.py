"""`detect export`, as a user of the files would see it."""

import json
import sys
import zipfile

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from detect import data
from detect.common import components, pytrees
from detect.data.resize import preprocess
from detect.inference.onnx_runtime import session
from detect.interop import exporting
from detect.interop.onnx import arithmetic, translation
from detect.models import build, store
from detect.models.spec import INFERENCE_KEYS, variable_shapes
from detect.nets import tables
from tests.helpers import cli_json, python, refusal, run_cli

SMALL = {"fn": "detect.nets:small_darknet", "filters": [4, 8, 8, 8]}
POOLED = {
    "fn": "detect.nets:Darknet",
    "layers": [tables.conv(8, 3), tables.maxpool()] * 4 + [tables.maxpool(2, 1)],
}
FOLD = {"fn": "detect.nets:yolov2_head", "filters": 8, "depth": 0, "fine_stride": 8}
YOLOV2 = {"fn": "detect.models:yolov2", "anchors": [[10, 14], [30, 20]], "stride": 16}
YOLOV2 |= {"backbone": SMALL, "head": FOLD}
TREE = {"tree": {"parents": [-1, -1, 0, 0, 2, 2, 2], "aliases": [], "with_boxes": None}}
DENSE = {"convolutions": [[8, 3]], "local_filters": 4, "dense_units": [16]}
SSD = {"fn": "detect.models:ssd", "extras": [], "nms": {"max_candidates": 3}}
SSD |= {"priors": {"fn": "detect.ops:ssd_priors", "sizes": [8, 16, 32], "aspect_ratios": [[2], []]}}
SPECS = {
    "ssd": SSD | {"backbone": SMALL},
    "ssd on vgg": SSD | {"backbone": {"fn": "detect.nets:VGG16"}, "clip_boxes": True},
    "yolov2 on resnet": YOLOV2
    | {"backbone": {"fn": "detect.nets:ResNet18"}, "head": {"fn": "detect.nets:pyramid_head"}},
    "yolov2 on a transformer": YOLOV2
    | {"backbone": {"fn": "detect.nets:DINOv2", "width": 128, "taps": [1, 2]}},
    "anchor-free": {"fn": "detect.models:anchor_free", "backbone": SMALL, "filters": 8}
    | {"resize": {"mode": "letterbox", "filter": "smooth"}},
    "yolov1": {
        "fn": "detect.models:yolov1",
        "backbone": SMALL,
        "head": {"fn": "detect.nets:yolov1_head"} | DENSE,
        "grid": 3,
        "stride": 16,
    },
    "yolov2": YOLOV2 | {"nms": {"across_classes": True}},
    "yolov2 as darknet": YOLOV2
    | {"backbone": POOLED, "head": FOLD | {"passthrough": "darknet", "order": "darknet"}}
    | {"resize": {"mode": "letterbox", "filter": "darknet"}},
    "yolo9000": YOLOV2 | TREE | {"fn": "detect.models:yolo9000", "hierarchy_threshold": 0.4},
    "classifier": {"fn": "detect.models:classifier", "backbone": SMALL, "stride": 16}
    | TREE
    | {"scored": [1, 3, 5, 6], "resize": {"mode": "crop", "filter": "smooth"}},
}
CLASSES = ["cat", "Bär", "<b>", "d", "e", "f", "g"]
SIZE = [32, 64]
THRESHOLD = 0.001


def save_model(folder, name, gain=1.0, **nms):
    """Saves a model with random weights and statistics, with batch norm gains of both signs."""
    spec = {"classes": CLASSES, "image_size": SIZE}
    spec |= {"resize": {"mode": "stretch", "filter": "smooth"}} | SPECS[name]
    spec["nms"] = {"score_threshold": THRESHOLD, "max_detections": 20} | spec.get("nms", {}) | nms
    spec, rng = components.complete(spec, keep=INFERENCE_KEYS), np.random.default_rng(0)

    def draw(path, shape):
        if path.endswith("variance"):
            return rng.uniform(0.5, 2, shape).astype("f")
        spread = np.prod(shape[:-1]) ** -0.5 if path.endswith("kernel") else 0.8
        return rng.standard_normal(shape, "f") * np.float32(gain * spread)

    shapes = pytrees.flatten(variable_shapes(build(**spec)))
    tree = pytrees.unflatten({path: draw(path, leaf.shape) for path, leaf in shapes.items()})
    store.save(folder, spec, tree["params"], tree.get("stats", {}))
    return folder


@pytest.fixture(scope="module")
def photographs(reference_data):
    return [reference_data / f"darknet/data/{name}.jpg" for name in ("dog", "horses", "person")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), "yolov2")


def inputs_for(photographs, metadata):
    """Returns the batch and each image's placement, using only a file's metadata."""
    rule = {key: metadata["resize"][key] for key in ("mode", "filter")}
    fitted = [preprocess(data.decode(path), metadata["image_size"], **rule) for path in photographs]
    return np.stack([image for image, _ in fitted]), [placement for _, placement in fitted]


def assert_as_predicted(model, photographs, metadata, placements, outputs):
    records = cli_json("predict", model, *photographs, f"--threshold={THRESHOLD}")
    for path, placement, boxes, scores, labels in zip(
        photographs, placements, *outputs, strict=True
    ):
        expected = [record for record in records if record["image"] == str(path)]
        boxes = placement.to_pixels(boxes)
        real = (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        assert len(expected) >= 3
        assert [metadata["classes"][i] for i in labels[real]] == [r["label"] for r in expected]
        assert_allclose(boxes[real], [r["box"] for r in expected], rtol=0, atol=0.5)
        assert_allclose(scores[real], [r["score"] for r in expected], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [x if x in ("ssd", "yolov2") else pytest.param(x, marks=pytest.mark.slow) for x in SPECS],
)
def test_onnxruntime_finds_what_predict_does(name, photographs, tmp_path):
    model, out = save_model(tmp_path / "model", name), tmp_path / "new" / "a.onnx"
    assert cli_json("export", model, "--format=onnx", f"--out={out}") == {"files": [str(out)]}

    onnx.checker.check_model(out, full_check=True)
    runtime = session(out.read_bytes())
    (images,) = runtime.get_inputs()
    assert (images.name, images.type) == ("images", "tensor(uint8)")
    assert images.shape == ["batch", *SIZE, 3]
    metadata = {k: json.loads(x) for k, x in runtime.get_modelmeta().custom_metadata_map.items()}
    batch, placements = inputs_for(photographs, metadata)
    outputs = runtime.run(["boxes", "scores", "labels"], {"images": batch})
    assert_as_predicted(model, photographs, metadata, placements, outputs)


WITHOUT_DETECT = """
import pathlib, sys
sys.modules["detect"] = None
import jax, numpy as np
folder = pathlib.Path(sys.argv[1])
for path in folder.glob("*.stablehlo"):
    model = jax.export.deserialize(bytearray(path.read_bytes()))
    np.savez(path.with_suffix(".npz"), **model.call(np.load(path.with_suffix(".npy"))))
"""


@pytest.mark.slow
def test_stablehlo_finds_what_predict_does_without_detect(photographs, tmp_path):
    prepared = {}
    for name in ("ssd", "yolov1", "yolov2 as darknet", "yolov2 on a transformer", "yolo9000"):
        out = tmp_path / f"{name}.stablehlo"
        cli_json("export", save_model(tmp_path / name, name), "--format=stablehlo", f"--out={out}")
        with zipfile.ZipFile(out) as archive:
            metadata = json.loads(archive.read("metadata.json"))
        batch, placements = inputs_for(photographs, metadata)
        np.save(out.with_suffix(".npy"), batch)
        prepared[name] = metadata, placements

    python("-c", WITHOUT_DETECT, tmp_path)

    for name, (metadata, placements) in prepared.items():
        with np.load(tmp_path / f"{name}.npz") as arrays:
            outputs = [arrays[key] for key in ("boxes", "scores", "labels")]
        assert_as_predicted(tmp_path / name, photographs, metadata, placements, outputs)


def test_another_size_replaces_an_earlier_export_in_a_folder(model, tmp_path):
    for size in (32, 48):
        cli_json("export", model, "--format=onnx", f"--out={tmp_path}", f"--image-size={size}")
    runtime = session((tmp_path / "model.onnx").read_bytes())
    assert runtime.get_inputs()[0].shape == ["batch", 48, 48, 3]


@pytest.mark.parametrize("threshold", [THRESHOLD, 1.0], ids=["detections", "none"])
def test_a_wrong_export_is_noticed_and_leaves_no_file(threshold, tmp_path, monkeypatch):
    model = save_model(tmp_path / "model", "yolov2", score_threshold=threshold)
    monkeypatch.setitem(translation.RULES, "logistic", arithmetic.RULES["tanh"])
    with pytest.raises(exporting.ExportMismatch):
        run_cli("export", model, "--format=onnx", f"--out={tmp_path / 'a.onnx'}")
    assert list(tmp_path.iterdir()) == [model]


def test_a_model_that_finds_nothing_is_exported_unless_it_has_diverged(tmp_path):
    strict = save_model(tmp_path / "strict", "yolov2", score_threshold=1.0)
    cli_json("export", strict, "--format=onnx", f"--out={strict}")
    outputs = session((strict / "model.onnx").read_bytes()).run(
        None, {"images": np.zeros((1, *SIZE, 3), np.uint8)}
    )
    assert [np.unique(x).tolist() for x in outputs] == [[0], [0], [-1]]

    diverged = save_model(tmp_path / "diverged", "yolov2", gain=np.nan)
    assert "diverged" in refusal("export", diverged, "--format=onnx", f"--out={tmp_path}")


def test_other_files_are_never_overwritten(model, tmp_path):
    weights = model / store.WEIGHTS_FILE
    before = weights.read_bytes()
    assert "would be overwritten" in refusal("export", model, "--format=onnx", f"--out={weights}")
    assert weights.read_bytes() == before

    (cfg := tmp_path / "original.cfg").write_text("[net]", "utf-8")
    out = cfg.with_suffix(".weights")
    assert str(cfg) in refusal("export", model, "--format=darknet", f"--out={out}")
    assert list(tmp_path.iterdir()) == [cfg]


@pytest.mark.parametrize(
    ("format", "package"), [("onnx", "onnxruntime"), ("stablehlo", "flatbuffers")]
)
def test_a_missing_extra_is_named(format, package, model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    message = refusal("export", model, f"--format={format}", f"--out={tmp_path}")
    assert f"needs {package}" in message and "[export]" in message


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ssd", "yolo9000"])
def test_an_export_holds_only_the_chosen_classes(name, photographs, tmp_path):
    model, out = save_model(tmp_path / "model", name), tmp_path / "model.onnx"
    cli_json("export", model, "--classes=d,cat", "--format=onnx", f"--out={out}")
    opened = session(out.read_bytes())
    metadata = {k: json.loads(x) for k, x in opened.get_modelmeta().custom_metadata_map.items()}
    labels = opened.run(["labels"], {"images": inputs_for(photographs, metadata)[0]})[0]
    assert metadata["classes"] == ["d", "cat"] and {0, 1} <= {*labels.ravel()} <= {-1, 0, 1}
