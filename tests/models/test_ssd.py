import numpy as np
import pytest
from numpy.testing import assert_allclose

from detect.assemble.anchors import anchor_levels
from detect.assemble.config import load_config
from detect.models import build
from detect.models.spec import output_shapes, variable_shapes
from tests.helpers import count_variables, spec_of
from tests.ops.test_priors import CHECKSUMS, checksums


@pytest.mark.parametrize(
    ("config", "classes", "parameters"),
    [
        ("ssd300_voc", 20, 26_285_486),
        ("ssd300_coco", 80, 34_305_206),
        ("ssd300_coco", 90, 35_641_826),
        ("ssd512_voc", 20, 27_188_676),
        ("ssd512_voc", 80, 36_038_196),
        ("ssd512_voc", 90, 37_513_116),
    ],
)
def test_golden_parameter_counts(config, classes, parameters):
    assert count_variables(build(**spec_of(config, classes))) == parameters


@pytest.mark.parametrize(
    ("config", "extras", "heads"),
    [("ssd300_voc", 2_459_520, 3_341_550), ("ssd512_voc", 3_016_960, 3_687_300)],
)
def test_golden_counts_by_part(config, extras, heads):
    params = variable_shapes(build(**spec_of(config, 20)))["params"]
    layers = params["backbone"] | params["head"]

    def count(prefix):
        chosen = [layer for name, layer in layers.items() if name.startswith(prefix)]
        return sum(np.prod(leaf.shape) for layer in chosen for leaf in layer.values())

    found = [count(prefix) for prefix in ("conv", "fc", "extra", "l2_norm", "output")]
    assert found == [14_714_688, 5_769_216, extras, 512, heads]


@pytest.mark.parametrize(
    ("config", "size", "maps"),
    [
        ("ssd300_voc", (300, 300), [(n, n) for n in (38, 19, 10, 5, 3, 1)]),
        ("ssd512_voc", (512, 512), [(n, n) for n in (64, 32, 16, 8, 4, 2, 1)]),
        ("ssd300_voc", (300, 512), [(38, 64), (19, 32), (10, 16), (5, 8), (3, 6), (1, 4)]),
        ("ssd512_voc", (32, 32), [(n, n) for n in (4, 2, 1, 1, 1, 1, 2)]),
    ],
)
def test_map_sizes(config, size, maps):
    assert [level.shape[:2] for level in output_shapes(build(**spec_of(config, 20)), size)] == maps


@pytest.mark.parametrize(
    ("config", "dialect"),
    [("ssd300_tf2", "ssd-tf2"), ("ssd300_voc", "caffe"), ("ssd512_voc", "caffe 512")],
)
def test_each_config_has_its_sources_priors(config, dialect):
    levels = anchor_levels(load_config(config))
    corners = np.concatenate([level.reshape(-1, 4) for level in levels])
    assert_allclose(checksums(corners), CHECKSUMS[dialect], rtol=2e-8, atol=2e-4)
