import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from detect import UserError
from detect.assemble.config import load_config
from detect.assemble.weights import adapt_to_init, load_start
from detect.common import pytrees
from detect.models import build, store
from detect.models.transfer import PretrainedWeights, initialiser
from tests.helpers import TINY, spec_of


def tiny(classes, **overrides):
    spec = spec_of("demo", 0, TINY | overrides) | {"classes": classes}
    return spec, build(**spec)


def donor_of(model, classes):
    params, stats = jax.jit(model.init)(jax.random.key(1))
    return PretrainedWeights(
        "old", pytrees.flatten({"params": params, "stats": stats}), classes, model.class_outputs
    )


def test_a_transposed_array_survives(tmp_path):
    kernel = np.arange(6, dtype=np.float32).reshape(2, 3).T
    store.save(tmp_path, {"fn": "detect.models:ssd"}, {"a": {"kernel": kernel}}, {})
    assert_array_equal(store.load(tmp_path).params["a"]["kernel"], kernel)


@pytest.mark.parametrize(
    "name", ["mine:backbone", "detect.common.files:write_json", "detect.nets:__class__"]
)
def test_foreign_code_must_be_named_by_the_caller(tmp_path, name):
    store.save(tmp_path, {"fn": "detect.models:ssd", "extras": [{"fn": name}]}, {}, {})
    with pytest.raises(UserError, match="--trust="):
        store.load(tmp_path)
    assert store.load(tmp_path, trust=[name.partition(":")[0]]).spec["extras"] == [{"fn": name}]


def test_damage_and_the_future_are_named(tmp_path):
    store.save(tmp_path, {}, {"a": np.zeros(100)}, {})
    weights = tmp_path / store.WEIGHTS_FILE
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(UserError, match="damaged"):
        store.load(tmp_path)
    (tmp_path / store.SPEC_FILE).write_text(json.dumps({"format_version": 99}), "utf-8")
    with pytest.raises(UserError, match="Upgrade"):
        store.load(tmp_path)


def test_classes_keep_their_outputs_by_name():
    donor = donor_of(tiny(["cat", "dog", "eel"])[1], ["cat", "dog", "eel"])
    _, model = tiny(["fox", "cat"])
    params, _ = initialiser(model, ["fox", "cat"], donor)(jax.random.key(2))
    fresh, _ = jax.jit(model.init)(jax.random.key(2))

    def by_shape(kernel):
        return np.reshape(kernel, (-1, 2, kernel.shape[-1] // 2))

    found, old = (
        by_shape(params["head"]["output0"]["kernel"]),
        by_shape(donor.arrays["params/head/output0/kernel"]),
    )
    assert_array_equal(found[..., :5], old[..., :5])  # Offsets and background.
    assert_array_equal(found[..., 6], old[..., 5])
    assert_array_equal(found[..., 5], by_shape(fresh["head"]["output0"]["kernel"])[..., 5])
    assert_array_equal(
        params["backbone"]["conv1"]["kernel"], donor.arrays["params/backbone/conv1/kernel"]
    )


def test_any_other_difference_is_refused():
    donor = donor_of(tiny(["cat"])[1], ["cat"])
    _, wider = tiny(["cat"], **{"model.backbone.filters": (4, 4, 8, 16)})
    with pytest.raises(UserError, match=r"backbone/conv5/kernel has shape \(3, 3, 8, 8\)"):
        initialiser(wider, ["cat"], donor)


def test_a_donor_with_more_layers_is_refused():
    donor = donor_of(
        tiny(["cat"], **{"model.backbone.filters": (8,) * 4, "model.backbone.repeats": 2})[1],
        ["cat"],
    )
    _, shallower = tiny(["cat"], **{"model.backbone.filters": (8,) * 4})
    with pytest.raises(UserError, match="the model has no backbone/conv7"):
        initialiser(shallower, ["cat"], donor)


def adapt(config):
    return adapt_to_init(config, load_start(config))


def test_a_run_scales_pixels_as_its_starting_weights_expect(tmp_path):
    caffe = {"model.backbone.mean": [123, 117, 104], "model.backbone.std": [1, 1, 1]}
    store.save(tmp_path, spec_of("ssd300_voc", 2, caffe), {}, {})
    for key in ("init", "pretrained"):
        backbone = adapt(load_config("ssd300_quick", {key: tmp_path}))["model"]["backbone"]
        assert [backbone["mean"], backbone["std"]] == list(caffe.values())
    with pytest.raises(UserError, match="expect pixels scaled by"):
        adapt(load_config("yolov2_voc", {"init": tmp_path}))
