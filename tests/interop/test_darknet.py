import json
import shutil
import struct

import cv2
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from detect import UserError
from detect.common import pytrees
from detect.interop.darknet import export_darknet, import_darknet
from detect.interop.darknet.cfg import read_cfg
from detect.interop.darknet.specs import cfg_spec
from detect.models import build, store
from detect.models.spec import variable_shapes
from detect.training.workdir import RunDirectory
from tests.helpers import cli_json, count_variables, refusal, spec_of

# cfg: parameters, batch statistics, and the shipped config with the same network.
COUNTS = {
    "darknet19": (20_842_376, 14_400, "darknet19_imagenet"),
    "darknet19_448": (20_842_376, 14_400, "darknet19_448"),
    "extraction": (23_437_224, 18_176, "extraction_imagenet"),
    "yolov1": (197_301_875, 26_368, "yolov1_voc_darknet"),
    "yolov1-tiny": (27_095_374, 4_576, "yolov1_tiny_voc"),
    "yolov2-voc": (50_655_389, 20_672, "yolov2_voc_darknet"),
    "yolov2": (50_962_889, 20_672, "yolov2_voc_darknet"),
    "yolov2-tiny-voc": (15_861_773, 6_112, "yolov2_tiny_voc"),
    "yolo9000": (48_793_101, 14_400, "yolo9000"),
}
SMALL_V1 = """[net]
height=8
width=8
[crop]
crop_height=8
crop_width=8
[conv]
filters=2
size=3
stride=2
pad=1
activation=leaky
[local]
filters=3
size=3
pad=1
activation=linear
[connected]
output=24
activation=linear
[detection]
side=2
sqrt=1
"""


@pytest.fixture
def lite(reference_data):
    return reference_data / "yolo-lite/tiny-yolov2-trial3-noBatch.weights"


def with_random_weights(spec):
    rng = np.random.default_rng(0)

    def draw(path, shape):
        if path.endswith("kernel"):
            return (
                rng.standard_normal(shape, np.float32)
                * np.float32(1.5 / np.prod(shape[:-1])) ** 0.5
            )
        sign = rng.choice([-1, 1], shape) if path.endswith("scale") else 1
        return np.float32(
            sign * rng.uniform(0.7, 1.3, shape)
            if path.endswith(("variance", "scale"))
            else rng.normal(0, 0.1, shape)
        )

    shapes = pytrees.flatten(variable_shapes(build(**spec)))
    tree = pytrees.unflatten({path: draw(path, leaf.shape) for path, leaf in shapes.items()})
    return store.SavedModel(spec, tree["params"], tree.get("stats", {}))


def outputs_of(saved, image):
    return jax.jit(build(**saved.spec).apply)(saved.params, saved.stats, np.float32(image[None]))[
        0
    ][0]


@pytest.mark.parametrize("name", COUNTS)
def test_every_cfg_builds_like_its_config(reference_data, name):
    path = reference_data / f"darknet/cfg/{name}.cfg"
    spec = cfg_spec(read_cfg(path), path)
    model, (parameters, statistics, config) = build(**spec), COUNTS[name]
    assert (count_variables(model), count_variables(model, "stats")) == (parameters, statistics)
    assert variable_shapes(model) == variable_shapes(build(**spec_of(config, len(spec["classes"]))))


@pytest.mark.parametrize(
    ("config", "parameters"),
    [("yolov1_tensorflow", 93_970_430), ("yolov1_voc", 271_703_550), ("yolov2_voc", 67_137_565)],
)
def test_golden_counts_of_networks_without_a_cfg(config, parameters):
    assert count_variables(build(**spec_of(config, 20))) == parameters


def test_a_real_model_gives_opencvs_tensors(lite):
    saved, tensors = import_darknet(lite), np.load(lite.with_name("tensors.npz"))
    for name in ("dog", "person"):
        outputs = outputs_of(saved, tensors[f"{name}_input"])
        assert_allclose(outputs.transpose(2, 0, 1), tensors[f"{name}_head"], atol=1e-4)


def test_a_real_model_finds_the_bicycle_the_dog_and_the_car(lite, reference_data, tmp_path):
    folder = reference_data / "darknet/data"
    cli_json("import", lite, f"--names={folder / 'voc.names'}", f"--out={tmp_path}")
    records = cli_json("predict", tmp_path, folder / "dog.jpg", "--threshold=0.2")
    expected = json.loads(lite.with_name("expected.json").read_bytes())["images"]["dog.jpg"][
        "detections"
    ]
    assert [one["label"] for one in records] == [one["class"] for one in expected]
    assert_allclose(
        [one["score"] for one in records], [one["score"] for one in expected], atol=1e-4
    )
    assert_allclose(
        [one["box"] for one in records], [one["box_xyxy"] for one in expected], atol=0.05
    )


@pytest.mark.parametrize(
    ("config", "size", "overrides"),
    [
        ("yolov2_tiny_voc", (96, 160), {}),
        ("yolov2_voc_darknet", (96, 160), {}),
        (
            "yolov2_demo",
            (48, 80),
            {"model.anchors": [[9, 20], [30, 25]]},
        ),  # It has input scaling and space-to-depth.
        (
            "yolov2_demo",
            (64, 96),
            {
                "model.anchors": [[9, 20]],
                "model.head": {"fn": "detect.nets:pyramid_head", "filters": 8},
            },
        ),
    ],
)
@pytest.mark.slow
def test_opencv_runs_an_export_as_we_do(config, size, overrides, tmp_path):
    saved = with_random_weights(spec_of(config, 3, overrides))
    export_darknet(saved, tmp_path / "a.weights", size)
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    net = cv2.dnn.readNetFromDarknet(str(tmp_path / "a.cfg"), str(tmp_path / "a.weights"))
    net.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
    last_convolution = [name for name in net.getLayerNames() if name.startswith("conv")][-1]
    raw, region = net.forward([last_convolution, *net.getUnconnectedOutLayersNames()])

    ours = outputs_of(saved, image)
    assert ours.std() > 0.05
    assert_allclose(ours.transpose(2, 0, 1), raw[0], atol=1e-3)
    boxes, _, _ = build(**saved.spec).decode(ours, size)
    assert_allclose((boxes[:, :2] + boxes[:, 2:]) / 2, region[:, :2], atol=1e-3)
    assert_allclose(boxes[:, 2:] - boxes[:, :2], region[:, 2:4], rtol=2e-3)


@pytest.mark.parametrize(
    "header", [struct.pack("<4i", 0, 1, 0, 7), struct.pack("<3iq", 0, 2, 0, 7)]
)
def test_local_and_dense_layers_use_darknets_layout(tmp_path, header):
    (tmp_path / "a.cfg").write_text(SMALL_V1, "utf-8")
    sizes = [2, 2 * 27, 3 * 16, 16 * 3 * 18, 24, 24 * 48]
    values = np.random.default_rng(0).normal(0, 0.3, sum(sizes)).astype("<f4")
    (tmp_path / "a.weights").write_bytes(header + values.tobytes())
    image = np.random.default_rng(1).integers(0, 256, (8, 8, 3))

    bias, kernel, local_bias, local_kernel, dense_bias, matrix = np.split(
        values, np.cumsum(sizes)[:-1]
    )
    x, y, z = (
        np.pad(image.transpose(2, 0, 1) / 127.5 - 1, [(0, 0), (1, 1), (1, 1)]),
        np.zeros((2, 6, 6)),
        np.zeros((3, 4, 4)),
    )
    for i, j in np.ndindex(4, 4):
        y[:, i + 1, j + 1] = (
            kernel.reshape(2, 27) @ x[:, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3].ravel() + bias
        )
    y = np.maximum(y, y / 10)
    for i, j in np.ndindex(4, 4):
        z[:, i, j] = local_kernel.reshape(4, 4, 3, 18)[i, j] @ y[:, i : i + 3, j : j + 3].ravel()
    expected = matrix.reshape(24, 48) @ (z.ravel() + local_bias) + dense_bias

    saved = import_darknet(tmp_path / "a.weights")
    assert_allclose(outputs_of(saved, image).ravel(), expected, atol=1e-4)
    store.save(tmp_path / "model", saved.spec, *saved.weights)
    cli_json("export", tmp_path / "model", "--format=darknet", f"--out={tmp_path / 'b.weights'}")
    assert (tmp_path / "b.weights").read_bytes().endswith(values.tobytes())


def test_a_file_that_does_not_fit_is_refused_with_both_sizes(lite, tmp_path):
    content, path = lite.read_bytes(), tmp_path / "a.weights"
    shutil.copy(lite.with_suffix(".cfg"), tmp_path / "a.cfg")
    for changed, message in [
        (content[:-4], "expected 2,289,284 bytes and found 2,289,280, so it ends inside layer 11"),
        (content + b"\0" * 4, "found 2,289,288, so it goes on past the last layer"),
        (b"<!DOCTYPE html><html>Not found</html>", "web page"),
        (b"", "not a darknet weights file"),
    ]:
        path.write_bytes(changed)
        with pytest.raises(UserError, match=message):
            import_darknet(path)


@pytest.mark.slow
def test_a_backbone_can_initialise_training_but_not_predict(lite, photos, tmp_path):
    (tmp_path / "a.weights").write_bytes(lite.read_bytes()[: 16 + 4 * (16 * 28 + 32 * 145)])
    cli_json(
        "import",
        tmp_path / "a.weights",
        f"--cfg={lite.with_suffix('.cfg')}",
        f"--out={tmp_path / 'm'}",
    )
    assert "cannot predict" in refusal("predict", tmp_path / "m", photos)
    still = (
        "--config.optimizer.learning_rate=0",
        "--config.train.steps=1",
        "--config.model.image_size=32",
    )
    cli_json(
        "train",
        "--config=finetune",
        f"--data={photos}",
        f"--init={tmp_path / 'm'}",
        f"--workdir={tmp_path / 'r'}",
        *still,
    )
    # Its centres cannot leave their cells, which finetune's own loss would ask of them.
    assert (
        RunDirectory(tmp_path / "r").read_record().config["loss"]["fn"]
        == "detect.losses:yolov2_loss"
    )
    trained, original = store.load(tmp_path / "r"), import_darknet(lite)
    assert_array_equal(
        trained.params["backbone"]["conv2"]["kernel"],
        original.params["backbone"]["conv2"]["kernel"],
    )


def test_darknet19s_published_backbone_needs_no_cfg(tmp_path):
    with (tmp_path / "darknet19_448.conv.23").open("wb") as file:
        file.write(struct.pack("<4i", 0, 1, 0, 0))
        file.truncate(16 + 79_327_104)
    saved = import_darknet(tmp_path / "darknet19_448.conv.23")
    expected = variable_shapes(build(**spec_of("yolov2_voc", 20)))["params"]["backbone"]
    assert saved.partial and jax.tree.map(np.shape, saved.params["backbone"]) == jax.tree.map(
        np.shape, expected
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[maxpool]", "[lstm]", r"line \d+, \[lstm\]: this layer is not supported"),
        ("[region]", "[yolo]", r"\[yolo\]"),
        ("=leaky", "=stair", "activation stair"),
        ("classes=20", "classes=3", "filters=125, and needs filters=40"),
        ("filters=16", "filters=16\ndilation=2", "dilation=2 is not supported"),
    ],
)
def test_a_cfg_that_cannot_be_followed_is_refused(lite, tmp_path, old, new, message):
    (tmp_path / "a.cfg").write_text(
        lite.with_suffix(".cfg").read_text("utf-8").replace(old, new), "utf-8"
    )
    with pytest.raises(UserError, match=message):
        import_darknet(lite, tmp_path / "a.cfg")


def test_a_tree_goes_out_and_comes_back(tmp_path):
    tree = {"parents": [-1, -1, 0, 0], "aliases": [], "with_boxes": None}
    spec = spec_of("yolo9000_demo", 4, {"model.anchors": [[9, 20]]}) | {"tree": tree}
    store.save(tmp_path / "model", spec, *with_random_weights(spec).weights)
    cli_json("export", tmp_path / "model", "--format=darknet", f"--out={tmp_path / 'out'}")
    back = import_darknet(tmp_path / "out/model.weights").spec
    assert (back["fn"], back["classes"], back["tree"]["parents"]) == (
        spec["fn"],
        spec["classes"],
        tree["parents"],
    )


def test_what_darknet_cannot_hold_is_refused(demo_model, tmp_path):
    assert "Darknet backbone" in refusal(
        "export", demo_model, "--format=darknet", f"--out={tmp_path}"
    )
