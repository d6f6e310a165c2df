import cv2
import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

from detect import UserError, data, nets
from detect.common import pytrees
from detect.interop.backbones import BACKBONES, fetch_backbone, read_backbone
from detect.models import build
from detect.models.spec import variable_shapes
from tests.helpers import spec_of
from tests.oracles import vit


@pytest.mark.parametrize("backbone", [x for x in BACKBONES if BACKBONES[x].hub_repository])
@pytest.mark.slow
def test_the_hubs_weights_fill_their_backbone(backbone, from_hub):
    spec = spec_of("yolov2_quick", 1, {"model.backbone.fn": backbone, "model.anchors": [(9, 9)]})
    expected = pytrees.flatten(variable_shapes(build(**spec)))
    from_hub(BACKBONES[backbone].hub_repository)
    arrays = fetch_backbone(spec)
    assert {path: x.shape for path, x in arrays.items()} == {
        path: x.shape for path, x in expected.items() if "/backbone/" in path
    }


@pytest.mark.slow
def test_vgg_is_decimated(from_hub):
    path = from_hub("timm/vgg16.tv_in1k")
    arrays, original = read_backbone(path, {}), safetensors.numpy.load_file(path)
    fc6, fc7 = arrays["params/backbone/fc6/kernel"], arrays["params/backbone/fc7/kernel"]
    assert (fc6.shape, fc7.shape) == ((3, 3, 512, 1024), (1, 1, 1024, 1024))
    assert fc6[1, 2, 7, 5] == original["pre_logits.fc1.weight"][20, 7, 3, 6]
    assert fc7[0, 0, 3, 5] == original["pre_logits.fc2.weight"][20, 12, 0, 0]
    assert_array_equal(arrays["params/backbone/fc7/bias"], original["pre_logits.fc2.bias"][::4])
    assert_array_equal(arrays["params/backbone/conv4_3/bias"], original["features.21.bias"])
    assert len(read_backbone(path, {"fc": False})) == len(arrays) - 4


def test_dinov2_sees_an_image_as_its_source_sees_one_of_seven_eighths_the_size(
    from_hub, reference_data
):
    path = from_hub(BACKBONES["detect.nets:DINOv2"].hub_repository)
    weights = {"params": pytrees.unflatten(read_backbone(path, {}))["params"]["backbone"]}
    network, photograph = nets.DINOv2(), data.decode(reference_data / "darknet/data/dog.jpg")
    image = np.float32(cv2.resize(photograph, (80, 48), interpolation=cv2.INTER_AREA))
    smaller = cv2.resize(image, (70, 42), interpolation=cv2.INTER_AREA)
    blocks = vit.block_outputs(
        safetensors.numpy.load_file(path), (smaller - network.mean) / network.std
    )

    features = jax.jit(network.apply)(weights, image[None])
    assert_allclose(features[16][0], np.dstack([blocks[7], blocks[9], blocks[11]]), atol=1e-3)
    assert_array_equal(features[8][:, 1::2, ::2], features[16])


def test_other_files_are_refused(tmp_path):
    (page := tmp_path / "page.safetensors").write_text("<html>Sign in</html>", "utf-8")
    with pytest.raises(UserError, match="not a complete safetensors file"):
        read_backbone(page, {})
    relative = {"blocks.0.ls1.gamma": np.zeros(4), "pos_embed": np.zeros((1, 196, 4))}
    for state in ({"x": np.zeros(1)}, relative):
        safetensors.numpy.save_file(state, page)
        with pytest.raises(UserError, match="does not hold"):
            read_backbone(page, {})
