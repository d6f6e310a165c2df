import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from detect import UserError
from detect.interop import timm


def test_vgg_is_decimated(from_hub):
    path = from_hub("timm/vgg16.tv_in1k")
    arrays, original = timm.read_backbone(path), safetensors.numpy.load_file(path)
    fc6, fc7 = arrays["params/backbone/fc6/kernel"], arrays["params/backbone/fc7/kernel"]
    assert (fc6.shape, fc7.shape) == ((3, 3, 512, 1024), (1, 1, 1024, 1024))
    assert fc6[1, 2, 7, 5] == original["pre_logits.fc1.weight"][20, 7, 3, 6]
    assert fc7[0, 0, 3, 5] == original["pre_logits.fc2.weight"][20, 12, 0, 0]
    assert_array_equal(arrays["params/backbone/fc7/bias"], original["pre_logits.fc2.bias"][::4])
    assert_array_equal(arrays["params/backbone/conv4_3/bias"], original["features.21.bias"])
    assert len(timm.read_backbone(path, fc=False)) == len(arrays) - 4


def test_other_files_are_refused(tmp_path):
    (page := tmp_path / "page.safetensors").write_text("<html>Sign in</html>", "utf-8")
    with pytest.raises(UserError, match="not a whole safetensors file"):
        timm.read_backbone(page)
    safetensors.numpy.save_file({"x": np.zeros(1)}, page)
    with pytest.raises(UserError, match="does not hold"):
        timm.read_backbone(page)
