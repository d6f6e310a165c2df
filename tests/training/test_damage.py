"""Damage to a stored file gives the right result or a refusal, and a run repairs its model."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from detect.models import store
from detect.training.workdir import RunDirectory
from tests.helpers import cli_json, read_metrics, refusal, run_cli, train_command

pytestmark = pytest.mark.slow

WEIGHTS = "model/weights.safetensors"


def zero_the_tail(path):
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))


def put_in_a_nan(path):
    arrays = safetensors.numpy.load_file(path)
    arrays["params/head/output0/bias"][0] = np.nan
    safetensors.numpy.save_file(arrays, path)


HARM = {
    "zeroed": lambda run: zero_the_tail(run / WEIGHTS),
    "not finite": lambda run: put_in_a_nan(run / WEIGHTS),
    "cut short": lambda run: (run / WEIGHTS).write_bytes((run / WEIGHTS).read_bytes()[:999]),
    "no spec": lambda run: (run / "model/model.json").write_bytes(b""),
    "gone": lambda run: shutil.rmtree(run / "model"),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_damaged_model_is_refused_and_its_run_restores_it(harm, finished, copy, photos):
    HARM[harm](copy)
    assert f"detect train --workdir={copy}" in refusal("predict", copy, photos)
    cli_json(*train_command(photos, copy))
    for path in (finished / "model").iterdir():
        assert (copy / "model" / path.name).read_bytes() == path.read_bytes()


def test_the_restored_model_is_the_best_ema_and_not_the_latest(demo_model, photos, tmp_path):
    changes = {"train.steps": 3, "train.average_decay": 0.5, "optimizer.learning_rate": 0.5}
    words = [f"--config.{key}={value}" for key, value in changes.items()]
    words += "--config=demo", f"--data={photos}", f"--workdir={tmp_path}", f"--init={demo_model}"
    cli_json("train", *words)
    best = store.load(tmp_path).arrays
    shutil.rmtree(tmp_path / "model")
    cli_json("train", f"--workdir={tmp_path}")
    assert all((array == best[name]).all() for name, array in store.load(tmp_path).arrays.items())
    assert read_metrics(tmp_path)[-1]["best_step"] == 0


def test_a_run_without_checkpoints_is_never_restarted_over_its_model(copy, photos):
    shutil.rmtree(copy / "checkpoints")
    assert cli_json(*train_command(photos, copy))["steps"] == 4  # It has ended, so nothing is lost.
    (copy / "scores.json").unlink()
    before = (copy / WEIGHTS).read_bytes(), read_metrics(copy)
    assert f"--init={copy}" in refusal(*train_command(photos, copy))
    assert ((copy / WEIGHTS).read_bytes(), read_metrics(copy)) == before


def test_empty_scores_and_nuls_in_the_log_are_made_good(finished, copy, photos):
    (copy / "scores.json").write_bytes(b"")
    lines = (copy / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (copy / "metrics.jsonl").write_bytes(b"".join([lines[0], bytes(300), *lines[2:], bytes(50)]))
    cli_json("report", copy)
    assert cli_json(*train_command(photos, copy)) == json.loads(
        (finished / "scores.json").read_bytes()
    )
    assert [entry["step"] for entry in read_metrics(copy)] == [1, 3, 4]


@pytest.mark.parametrize("key", ["metric", "map", "recall", "per_class", "split", "steps"])
def test_scores_that_lack_a_value_or_have_one_of_another_type_count_as_missing(key, copy):
    run = RunDirectory(copy)
    scores = run.final_scores(4)
    without = {name: value for name, value in scores.items() if name != key}
    for damaged in (without, *(scores | {key: other} for other in ([[]], {"a": "b"}, True))):
        (copy / "scores.json").write_text(json.dumps(damaged), "utf-8")
        assert run.final_scores(4) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda spec: spec["backbone"].update(repeats=100_000), "over 1,000 layers"),
        (lambda spec: spec["backbone"].update(repeats=10**9), "past the limit"),
        (lambda spec: spec["backbone"].update(repeats=0), "model.json"),
        (lambda spec: spec.update(image_size=100_000), "from 1 to 8,192"),
        (lambda spec: spec.update(image_size=0), "from 1 to 8,192"),
        (lambda spec: spec["nms"].update(max_detections=2 * 10**9), "from 1 to 100,000"),
        (lambda spec: spec.pop("nms"), "no valid nms"),
        (lambda spec: spec["classes"].pop(), "does not describe"),
    ],
)
def test_an_impossible_spec_is_refused(change, message, copy, photos):
    record = json.loads((copy / "model/model.json").read_bytes())
    change(record["spec"])
    (copy / "model/model.json").write_text(json.dumps(record), "utf-8")
    assert message in refusal("predict", copy, photos)


def test_a_spec_may_be_edited_in_ways_that_suit_its_weights(copy, photos):
    path = copy / "model/model.json"
    path.write_text(path.read_text("utf-8").replace('"circle"', '"disc"'), "utf-8")
    labels = {record["label"] for record in cli_json("predict", copy, photos, "--threshold=0")}
    assert "disc" in labels
    assert "from 1 to 8,192" in refusal("predict", copy, photos, "--image-size=100000")


def damage_bytes(content, rng):
    start = int(rng.integers(len(content)))
    end = start + int(rng.integers(1, 40))
    zeroed = content[:start] + bytes(end - start) + content[end:]
    return [content[:start], zeroed, content[:start] + b"\xff" + content[start + 1 :]][
        rng.integers(3)
    ]


def damage_json(content, rng):
    """Removes one value at any depth, or gives it another type."""
    document = node = json.loads(content)
    while True:
        keys = list(node) if isinstance(node, dict) else range(len(node))
        key = keys[rng.integers(len(keys))]
        if not (isinstance(node[key], dict | list) and node[key]) or rng.random() < 0.3:
            break
        node = node[key]
    others = [x for x in (None, "x", [[]], {"a": 1}) if type(x) is not type(node[key])]
    if rng.random() < 0.3:
        del node[key]
    else:
        node[key] = others[rng.integers(len(others))]
    return json.dumps(document).encode()


FILES = [
    *("config.json", "scores.json", "metrics.jsonl", "report.json", "splits.json"),
    *("trained_on.safetensors", "checkpoints/4/record.json", "model/model.json", WEIGHTS),
    "model/trained_on.safetensors",
]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("seed", range(4))
def test_random_damage_is_refused_or_harmless(name, seed, finished, copy, photos):
    rng, original = np.random.default_rng([seed, len(name)]), (finished / name).read_bytes()
    expected = json.loads((finished / "scores.json").read_bytes())["map"]
    for trial in range(2):
        structural = trial and name.endswith(".json")
        (copy / name).write_bytes((damage_json if structural else damage_bytes)(original, rng))
        for words in (
            ("report", copy),
            ("eval", copy, f"--data={photos}"),
            train_command(photos, copy),
        ):
            status, out, err = run_cli(*words, "--json")
            assert status in (0, 2), err
            if status == 0 and words[0] != "report" and not structural:
                assert json.loads(out)["map"] == pytest.approx(expected)
