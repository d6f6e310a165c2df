import cv2
import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

from detect import UserError, data, nets
from detect.common import pytrees
from detect.interop.backbones import BACKBONES, backbone_of, fetch_backbone, read_backbone
from detect.models import build
from detect.models.spec import variable_shapes
from tests.helpers import spec_of
from tests.oracles import vit


@pytest.mark.parametrize("backbone", [x for x in BACKBONES if BACKBONES[x].hub_repository])
@pytest.mark.slow
def test_the_hubs_weights_fill_their_backbone(backbone, from_hub):
    spec = spec_of("yolov2_quick", 1, {"model.backbone.fn": backbone, "model.anchors": [(9, 9)]})
    expected = pytrees.flatten(variable_shapes(build(**spec)))
    from_hub(backbone_of(spec).hub_repository)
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ResNet", "ConvNeXt", "ViT"])
def test_features_are_those_of_timm(name, from_hub, reference_data):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    spec, network = {"backbone": {"fn": f"detect.nets:{name}"}}, getattr(nets, name)()
    file = {"file": str(from_hub(repository := backbone_of(spec).hub_repository))}
    source = {"pretrained": True, "pretrained_cfg_overlay": file | {"custom_load": False}}
    theirs = timm.create_model(repository.removeprefix("timm/"), **source).eval()
    image = np.float32(cv2.resize(data.decode(reference_data / "darknet/data/dog.jpg"), (224, 224)))
    scaled = (image / 255 - theirs.pretrained_cfg["mean"]) / theirs.pretrained_cfg["std"]
    with torch.no_grad():
        batch = torch.from_numpy(scaled).float().permute(2, 0, 1)[None]
        options = {"indices": [7, 9, 11], "norm": True} if name == "ViT" else {}
        maps = theirs.forward_intermediates(batch, intermediates_only=True, **options)
    maps = [x[0].permute(1, 2, 0) for x in maps[-3:]]
    if name == "ConvNeXt":
        maps = [torch.layer_norm(x, x.shape[-1:], eps=1e-6) for x in maps]
    expected = {16: np.dstack(maps)} if name == "ViT" else dict(zip((8, 16, 32), maps, strict=True))

    variables = {k: x["backbone"] for k, x in pytrees.unflatten(fetch_backbone(spec)).items()}
    features = jax.jit(network.apply)(variables, image[None])
    for stride, x in expected.items():
        assert_allclose(features[stride][0], x, atol=2e-3)


def test_other_files_are_refused(tmp_path):
    (page := tmp_path / "page.safetensors").write_text("<html>Sign in</html>", "utf-8")
    with pytest.raises(UserError, match="not a complete safetensors file"):
        read_backbone(page, {})
    relative = {"blocks.0.ls1.gamma": np.zeros(4), "pos_embed": np.zeros((1, 196, 4))}
    for state in ({"x": np.zeros(1)}, relative):
        safetensors.numpy.save_file(state, page)
        with pytest.raises(UserError, match="does not hold"):
            read_backbone(page, {})
