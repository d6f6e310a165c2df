import json

import pytest

from detect import UserError, ops
from detect.assemble.config import flatten, load_config
from detect.assemble.keys import KEYS
from detect.assemble.overrides import from_command_line
from detect.configs import shipped_configs, ssd300_voc
from detect.losses import ssd_loss
from detect.models.family import family_of


def typed(**overrides):
    return load_config(
        "demo", from_command_line({k.replace("__", "."): v for k, v in overrides.items()})
    )


def test_defaults_are_written_out():
    config = load_config("ssd300_tf2")
    assert config["loss"]["matcher"] == {"fn": "detect.ops:match_bipartite", "threshold": 0.5}
    assert config["model"]["priors"]["clip"] == "corners"


def test_functions_that_are_defaults_are_written_out_too():
    iou_loss = {"loss.fn": "detect.losses:iou_loss"}
    matcher = load_config("yolov2_quick", iou_loss)["loss"]["matcher"]
    assert matcher == {"fn": "detect.ops:match_nearest", **ops.match_nearest.__kwdefaults__}
    other = load_config("yolov2_quick", iou_loss | {"loss.matcher.fn": "detect.ops:match_best"})
    assert other["loss"]["matcher"] == {"fn": "detect.ops:match_best", "threshold": 0.5}
    model = load_config("demo", {"model.fn": "detect.models:yolov2"})["model"]
    assert model["head"]["fn"] == "detect.nets:yolov2_head" and model["head"]["filters"] == 1024


@pytest.mark.parametrize("name", shipped_configs())
def test_a_complete_config_is_strict_json_and_omits_what_its_family_supplies(name):
    config = load_config(name)
    assert json.loads(json.dumps(config, allow_nan=False)) == load_config(config) == config
    assert not config["loss"].keys() & set(family_of(config["model"]).loss_arguments)


def test_the_table_of_keys_names_only_keys_that_exist():
    assert KEYS.keys() <= {*flatten(load_config("yolov2_quick")), *flatten(load_config("finetune"))}


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.steps", "1e3", 1000),
        ("optimizer.learning_rate", "1", 1.0),
        ("loss.box_weight", "0.5", 0.5),
        ("data.difficult", "False", False),
        ("data.train_split", "2007", "2007"),
        ("data.val_split", "none", "none"),
        ("data.classes", "cat, hot dog", ["cat", "hot dog"]),
        ("data.classes", "0,007", ["0", "007"]),
        ("train.freeze", "backbone/conv1", ["backbone/conv1"]),
        ("model.image_size", "(96, 128)", [96, 128]),
        ("model.priors.sizes", "8,16,32", [8, 16, 32]),
    ],
)
def test_typed_overrides_take_their_keys_type(key, text, value):
    found = flatten(typed(**{key: text}))[key]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("train.step", "5", "no config key train.step. Did you mean steps"),
        ("trian.steps", "5", "Did you mean train"),
        ("loss.box_wieght", "5", "Did you mean box_weight"),
        ("train.steps", "many", "takes a number"),
        ("train.steps", "2.5", "a whole number"),
        ("train.batch_size", "0", "at least 1"),
        ("train.backbone_rate", "0", "above 0"),
        ("loss.fn", "detect.losses:sdd_loss", "Did you mean ssd_loss"),
        ("loss.fn", "nowhere:loss", "Cannot import"),
    ],
)
def test_mistakes_are_named(key, text, message):
    with pytest.raises(UserError, match=message):
        typed(**{key: text})


def test_another_function_keeps_the_arguments_that_it_takes():
    optimizer = typed(optimizer__momentum="0.5", optimizer__fn="detect.engine:sgd")["optimizer"]
    assert optimizer["learning_rate"] == 0.005 and optimizer["momentum"] == 0.5
    assert "b1" not in optimizer


def test_a_config_object_takes_functions_and_refuses_typos():
    config = ssd300_voc.get_config()
    config.loss.fn, config.loss.negatives_per_positive = ssd_loss, 9.0
    assert load_config(config)["loss"]["fn"] == "detect.losses:ssd_loss"
    with pytest.raises(AttributeError):
        config.train.step = 5
    config.loss.negatives = 9.0
    with pytest.raises(UserError, match=r"no config key loss\.negatives"):
        load_config(config)


@pytest.mark.parametrize(("name", "rate"), [("ssd300_voc", 16e-3), ("yolov2_quick", 4e-3)])
def test_a_recipe_rescales_to_a_larger_batch(name, rate):
    before, after = load_config(name), load_config(name, {"train.scale_to_batch": 512})
    assert (after["train"]["batch_size"], after["train"]["steps"]) == (
        512,
        before["train"]["steps"] // 16,
    )
    assert after["optimizer"]["learning_rate"] == pytest.approx(rate)
    assert after["schedule"]["warmup"] > before["schedule"]["warmup"]
    assert load_config(after) == after
