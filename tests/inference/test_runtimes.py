"""Exported files as models: in either library, with NMS or without, and in fewer bits."""

import functools
import importlib.util

import cv2
import jax
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detect
from detect import ops
from detect.data import synthetic
from detect.engine import devices
from detect.inference import host_nms
from detect.inference.hoisting import hoist
from detect.interop.onnx import precision
from tests.helpers import TINY, cli_json, flags, python, refusal, write_voc
from tests.interop.test_export import SPECS, save_model

IMAGES = list(synthetic.draw_samples("runtimes", 8).pictures)
NEEDS_OPENVINO = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="No OpenVINO")
ENGINES = ["onnxruntime", pytest.param("openvino", marks=[pytest.mark.slow, NEEDS_OPENVINO])]


@pytest.fixture(scope="module")
def files(demo_model, tmp_path_factory):
    """The demo's model as a file, by whether that has NMS."""
    paths = {nms: tmp_path_factory.mktemp("export") / "model.onnx" for nms in (True, False)}
    for nms, path in paths.items():
        detect.export(demo_model, path, nms=nms)
    return paths


def assert_same(actual, expected, pixels=0.01, score=1e-4):
    assert any(map(len, expected))
    for one, other in zip(actual, expected, strict=True):
        assert one.labels == other.labels
        assert_allclose(one.boxes, other.boxes, rtol=0, atol=pixels)
        assert_allclose(one.scores, other.scores, rtol=0, atol=score)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("classes", [None, ["square", "circle"]])
def test_a_file_finds_what_its_model_does(engine, classes, files, demo_model):
    expected = detect.load(demo_model, classes=classes)(IMAGES, 0.1)
    for file in files.values():
        assert_same(detect.load(file, runtime=engine, classes=classes)(IMAGES, 0.1), expected)


@pytest.mark.slow
def test_any_model_takes_another_runtime(demo_model, photos):
    expected = detect.load(demo_model)(IMAGES)
    assert_same(detect.load(demo_model, runtime="onnxruntime")(IMAGES), expected)
    command = "eval", demo_model, f"--data={photos}", "--metric=coco"
    in_jax = cli_json(*command)["map"]
    assert cli_json(*command, "--runtime=onnxruntime")["map"] == pytest.approx(in_jax, abs=1e-6)


def test_a_file_scores_as_its_model_does(files, demo_model, photos):
    options = f"--data={photos}", "--split=val", "--metric=coco"
    expected = cli_json("eval", demo_model, *options)
    for file in files.values():
        scores = cli_json("eval", file, *options)
        assert scores.keys() == expected.keys() and scores["stats"] == pytest.approx(
            expected["stats"]
        )
    assert "--data" in refusal("eval", files[True])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_file_needs_no_jax_and_loads_no_telemetry(engine, files, photos):
    image = photos / "JPEGImages/val_0000.jpg"
    commands = ["predict", str(files[True]), str(image), "--tile"], ["eval", str(files[False])]
    commands[1].append(f"--data={photos}")
    script = f"""
import sys
sys.modules["jax"] = sys.modules["openvino_telemetry"] = None
from detect import cli
assert not any(cli.main([*words, "--runtime={engine}"]) for words in {commands!r})
assert not any(name.startswith("openvino.tools.ovc") for name in sys.modules)
"""
    assert "mAP" in python("-c", script)


@pytest.mark.slow
def test_a_file_is_not_scored_on_what_it_has_learnt(tmp_path):
    data, run, file = (
        write_voc(tmp_path / "data", {"all": 14}),
        tmp_path / "run",
        tmp_path / "a.onnx",
    )
    cli_json("train", "--config=demo", f"--data={data}", f"--workdir={run}", *flags(TINY))
    cli_json("export", run, "--format=onnx", f"--out={file}")
    scores, of_run = (cli_json("eval", model, f"--data={data}") for model in (file, run))
    assert scores["left_out"] == of_run["left_out"] > scores["images"] > 0


@pytest.mark.parametrize("engine", ENGINES)
def test_what_a_file_cannot_do_is_refused(engine, files, tmp_path):
    with pytest.raises(detect.UserError, match="only the size 96,96"):
        detect.load(files[True], image_size=64, runtime=engine)
    with pytest.raises(detect.UserError, match="JAX does not run"):
        detect.load(files[True], runtime="jax")
    with pytest.raises(detect.UserError, match="no such file"):
        detect.load(tmp_path / "absent.onnx", runtime=engine)
    foreign = onnx.load(files[True])
    foreign.ClearField("metadata_props")
    for content in (b"", files[True].read_bytes()[:5000], foreign.SerializeToString()):
        (tmp_path / "other.onnx").write_bytes(content)
        with pytest.raises(detect.UserError, match=r"other\.onnx"):
            detect.load(tmp_path / "other.onnx", runtime=engine)


def test_a_file_without_the_newer_metadata_opens(files, tmp_path):
    model = onnx.load(files[True])
    kept = {
        x.key: x.value for x in model.metadata_props if x.key not in ("threshold", "trained_on")
    }
    onnx.helper.set_model_props(model, kept)
    onnx.save(model, tmp_path / "old.onnx")
    assert_same(detect.load(tmp_path / "old.onnx")(IMAGES), detect.load(files[True])(IMAGES))


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.slow) for x in SPECS if "tree" not in SPECS[x]]
)
def test_opencv_runs_a_plain_graph(name, tmp_path):
    detect.export(save_model(tmp_path / "model", name), file := tmp_path / "a.onnx", nms=False)
    onnx.checker.check_model(file, full_check=True)
    runtime = detect.load(file).runtime
    image = runtime.preprocess(IMAGES[0])[0]
    network = cv2.dnn.readNetFromONNX(str(file))
    network.setInput(cv2.dnn.blobFromImage(image))
    expected = runtime._engine.run(runtime.as_input(image))
    for theirs, ours in zip(network.forward(["boxes", "scores"]), expected, strict=True):
        assert_allclose(theirs.reshape(ours.shape), ours, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolo9000", "classifier"])
def test_a_plain_graph_holds_the_labels_of_a_tree(name, tmp_path):
    detect.export(model := save_model(tmp_path / "model", name), tmp_path / "a.onnx", nms=False)
    expected = detect.load(model)(IMAGES, 0.01)
    assert_same(detect.load(tmp_path / "a.onnx")(IMAGES, 0.01), expected)


@pytest.mark.slow
def test_no_export_asks_tensorrt_for_too_many_detections(tmp_path):
    model = save_model(tmp_path / "model", "ssd", max_detections=4000)
    detect.export(model, tmp_path / "a.onnx")
    assert (
        detect.load(tmp_path / "a.onnx").runtime(np.zeros((1, 32, 64, 3), "u1"), 0)[1].size == 3839
    )


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "share"), [("float16", 0.6), ("int8", 0.45)])
def test_fewer_bits_make_a_smaller_file_that_scores_alike(bits, share, files, demo_model, tmp_path):
    data, file = write_voc(tmp_path / "data", {"train": 12, "val": 40}), tmp_path / "small.onnx"
    options = "--format=onnx", f"--precision={bits}", f"--data={data}", f"--out={file}"
    scores = cli_json("export", demo_model, *options)["scores"]
    assert file.stat().st_size < share * files[True].stat().st_size
    for name, path in ((bits, file), ("float32", files[True])):
        measured = cli_json("eval", path, f"--data={data}", "--metric=coco")
        assert scores[name] == {"AP": measured["stats"][0], "AP50": measured["stats"][1]}
    assert scores[bits]["AP"] > scores["float32"]["AP"] - 0.02 > 0.5


@pytest.mark.slow
def test_a_precision_that_loses_too_much_is_refused(files, photos, monkeypatch):
    splits = detect.data.read(photos).splits
    to_int8, dark = precision.to_int8, [np.full((1, 96, 96, 3), 128, np.uint8)]
    monkeypatch.setattr(precision, "to_int8", lambda content, _: to_int8(content, dark))
    with pytest.raises(detect.UserError, match="falls from"):
        precision.rounded(files[True].read_bytes(), "int8", (splits["train"], splits["val"]))


def test_options_that_do_not_go_together_are_refused(demo_model, photos, tmp_path):
    command = "export", demo_model, f"--out={tmp_path}"
    assert "--data" in refusal(*command, "--format=onnx", "--precision=int8")
    assert "--precision" in refusal(*command, "--format=onnx", f"--data={photos}")
    assert "--format=onnx" in refusal(*command, "--format=darknet", "--no-nms")
    only_test = write_voc(tmp_path / "data", {"test": 2})
    options = "--format=onnx", "--precision=int8", f"--data={only_test}"
    assert "only a test split" in refusal(*command, *options)


@pytest.mark.parametrize("across_classes", [False, True])
@pytest.mark.parametrize(("max_detections", "max_candidates"), [(None, None), (7, None), (40, 30)])
def test_nms_on_the_host_is_that_on_the_device(across_classes, max_detections, max_candidates):
    rng = np.random.default_rng(0)
    corners = rng.uniform(-0.1, 0.3, (150, 2))
    boxes = np.float32(np.hstack([corners, corners + rng.uniform(0.3, 0.5, (150, 2))]))
    boxes[:10, 2] = boxes[:10, 0]
    scores = np.float32(rng.random((150, 3)).round(2))  # With ties.
    nms = {"iou_threshold": 0.4, "across_classes": across_classes}
    nms |= {"max_detections": max_detections, "max_candidates": max_candidates}
    expected = jax.jit(functools.partial(ops.nms, score_threshold=0.205, **nms))(boxes, scores)
    for ours, theirs in zip(host_nms.suppress(boxes, scores, 0.205, nms), expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


def test_what_depends_on_the_weights_alone_is_computed_once():
    def function(weights, x):
        return {"y": x @ jax.numpy.exp(weights["kernel"]) + weights["bias"] + np.arange(2)}

    weights, x = {"kernel": np.eye(2, dtype="f"), "bias": np.float32(3)}, np.ones((1, 2), "f")
    hoisted = hoist(function, weights)
    assert_allclose(hoisted(2 * x)["y"], function(weights, 2 * x)["y"], rtol=1e-6)
    assert " exp " in str(jax.make_jaxpr(function)(weights, x))
    assert " exp " not in str(jax.make_jaxpr(hoisted)(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["anchor-free", "yolov2 on a transformer"])
def test_a_processor_with_bfloat16_predicts_in_it_and_exports_in_float32(
    name, tmp_path, monkeypatch
):
    model, images = save_model(tmp_path / "model", name), np.full((1, 32, 64, 3), 99, np.uint8)
    exact = detect.load(model).runtime(images, 0.0).scores
    monkeypatch.delenv(devices.FLOAT32_VARIABLE)
    monkeypatch.setitem(devices.__cpu_features__, "AVX512BF16", True)
    assert 0 < np.abs(detect.load(model).runtime(images, 0.0).scores - exact).max() < 0.05
    assert_array_equal(detect.load(model, precision="float32").runtime(images, 0.0).scores, exact)
    exported = detect.load(model, runtime="onnxruntime").runtime(images, 0.0)
    assert_allclose(exported.scores, exact, atol=1e-4)
