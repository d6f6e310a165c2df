"""A run's length in minutes, epochs or steps, and patience."""

import json
import re

import pytest

from detect.assemble import length
from detect.assemble.config import load_config
from detect.engine.loop import fit
from detect.training import timing
from tests.engine import toy
from tests.helpers import TINY, cli_json, flags, read_metrics, refusal, run_cli


def command(photos, workdir):
    changes = {key: value for key, value in TINY.items() if key != "train.steps"}
    return "train", "--config=demo", f"--data={photos}", f"--workdir={workdir}", *flags(changes)


def stored(workdir):
    return json.loads((workdir / "config.json").read_bytes())["train"]


@pytest.mark.parametrize(
    ("overrides", "overhead", "validation", "steps", "eval_every"),
    [
        ({}, 60, 0, 480, 80),
        ({}, 60, 20, 400, 200),  # One evaluation before the last fits in a tenth of the time.
        ({}, 60, 40, 400, 400),
        ({}, 1000, 40, 300, 300),  # Training keeps half of the minutes.
        ({"train.eval_every": 10}, 60, 5, 235, 10),
        ({"train.patience": 3}, 60, 2, 400, 20),
    ],
)
def test_five_minutes_of_half_second_steps(overrides, overhead, validation, steps, eval_every):
    requested = load_config("finetune", overrides)
    provisional = length.with_steps(requested, 7)
    seconds = {"overhead": overhead, "step": 0.5, "validation": validation}
    train = length.with_minutes(provisional, requested, **seconds)["train"]
    assert (train["steps"], train["eval_every"]) == (steps, eval_every)


@pytest.mark.slow
def test_minutes_are_timed_once_and_more_of_them_extend_the_run(photos, tmp_path, monkeypatch):
    timed, measure = [], timing.seconds_per_step
    monkeypatch.setattr(timing, "seconds_per_step", lambda *x: timed.append(measure(*x)) or 1800)
    words = command(photos, tmp_path)
    scores = cli_json(*words, "--minutes=120")
    assert scores["steps"] == stored(tmp_path)["steps"] == 4
    assert cli_json(*words, "--minutes=120") == cli_json("train", f"--workdir={tmp_path}") == scores
    assert "fewer" in refusal(*words, "--minutes=60")
    assert cli_json("train", f"--workdir={tmp_path}", "--minutes=180")["steps"] == 6
    assert [entry["step"] for entry in read_metrics(tmp_path)] == [1, 2, 3, 4, 5, 6]
    assert len(timed) == 1 and timed[0] > 0


@pytest.mark.slow
def test_the_time_left_covers_steps_that_outlast_the_minutes(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "seconds_per_step", lambda *_: 1800)
    _, _, err = run_cli(*command(photos, tmp_path), "--minutes=40")
    assert re.search(r"step 1 of 2: .* epoch 0.3 of 0.7, 5\d:\d\d left", err)


@pytest.mark.slow
def test_epochs(photos, tmp_path):
    words = command(photos, tmp_path)
    assert cli_json(*words, "--epochs=1.5")["steps"] == 5  # Of 12 images, in batches of 4.
    assert "not set in minutes" in refusal(*words, "--minutes=9")
    assert "fewer" in refusal(*words, "--epochs=1")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--minutes=1", "--epochs=1"), "only one"),
        (("--minutes=1", "--config.train.steps=1"), "only one"),
        *(((f"--minutes={bad}",), "above 0") for bad in ("0", "-1", "nan", "inf")),
    ],
)
def test_lengths_that_make_no_sense(words, message, photos, tmp_path):
    assert message in refusal(*command(photos, tmp_path), *words)


def test_patience_ends_a_run_also_when_it_resumes(tmp_path):
    scores = iter([0.1, 0.3, 0.2, 0.4, 0.1, 0.2, 0.9])
    task = toy.TASK._replace(evaluate=lambda *_: {"score": next(scores)}, size=lambda _: 8)
    for _ in range(2):
        best = fit(task, toy.plan(steps=20, eval_every=2, patience=2), tmp_path)
        assert (best.step, read_metrics(tmp_path)[-1]["step"]) == (8, 12)
