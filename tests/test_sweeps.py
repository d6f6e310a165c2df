import shutil

import pytest

from detect import UserError, api, sweeps
from detect.common.text import markdown_table
from detect.errors import Stopped
from detect.sweeps import Row, Variant
from tests.cluster.processes import Host
from tests.helpers import TINY, read_metrics, terminating_at

EXPLODING = TINY | {"optimizer.learning_rate": 1e30, "train.steps": 12}
VARIANTS = [
    Variant("Too fast!", "demo", EXPLODING),
    Variant("Plain", "demo", TINY, published=0.5),
]
SCRIPT = f"""
from detect.cli.experiment import main
from detect.sweeps import Variant

main("A question.", lambda args: {VARIANTS!r})
"""


@pytest.fixture(scope="module")
def swept(photos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("sweep")
    return workdir, sweeps.sweep(VARIANTS, workdir=workdir, seeds=(0, 1), data=photos)


@pytest.mark.slow
def test_a_sweep_goes_past_divergence_and_compares_the_rest(swept):
    workdir, (fast, plain) = swept
    assert not fast.runs and "not finite" in fast.diverged[1]
    assert [run.config["seed"] for run in plain.runs.values()] == [0, 1]
    page = (workdir / "comparison.html").read_text("utf-8")
    assert "plain-seed0" in page and "plain-seed1" in page
    assert "0, and 2 diverged" in sweeps.table([fast, plain])


@pytest.mark.slow
def test_again_it_trains_only_what_is_broken_or_changed(swept, photos, tmp_path, monkeypatch):
    workdir = shutil.copytree(swept[0], tmp_path / "copy")
    whole = read_metrics(workdir / "plain-seed1")
    shutil.rmtree(workdir / "plain-seed1/checkpoints/4")
    (workdir / "plain-seed1/scores.json").unlink()
    started, train = [], api.train

    def spy(config, *, workdir, **options):
        started.append(workdir.name)
        return train(config, workdir=workdir, **options)

    monkeypatch.setattr(api, "train", spy)
    fast, _ = sweeps.sweep(VARIANTS, workdir=workdir, seeds=(0, 1), data=photos)

    assert started == ["plain-seed0", "plain-seed1"] and "to try again" in fast.diverged[0]
    assert read_metrics(workdir / "plain-seed0") == read_metrics(swept[0] / "plain-seed0")
    resumed = read_metrics(workdir / "plain-seed1")
    assert resumed[:2] == whole[:2] and resumed[3]["loss"] == whole[3]["loss"]

    slower = [Variant("Too fast!", "demo", EXPLODING | {"optimizer.learning_rate": 0.005})]
    with pytest.raises(UserError, match=r"learning_rate: 1e\+30 -> 0\.005"):
        sweeps.sweep(slower, workdir=workdir, data=photos)
    shutil.rmtree(workdir / "too-fast-seed0")
    (mended,) = sweeps.sweep(slower, workdir=workdir, data=photos)
    assert mended.runs and not mended.diverged


@pytest.mark.slow
def test_sigterm_in_a_runs_last_step_keeps_the_next_from_starting(photos, tmp_path):
    def run():
        return sweeps.sweep(VARIANTS[1:], workdir=tmp_path, seeds=(0, 1), data=photos)

    with terminating_at("step 4 of 4"), pytest.raises(Stopped) as ending:
        run()
    assert ending.value.code == 75 and (tmp_path / "plain-seed0/scores.json").exists()
    assert not (tmp_path / "plain-seed1").exists()
    assert list(run()[0].runs) == [0, 1]


@pytest.mark.parametrize(
    ("late", "message"),
    [
        (Variant("b", "demo", {"train.step": 1}), "Did you mean steps"),
        (Variant("plain?", "demo"), "share the directory plain"),
        (Variant("b", "demo", after="c"), "must come first"),
    ],
)
def test_a_mistake_in_a_late_variant_is_refused_before_any_training(late, message, tmp_path):
    with pytest.raises(UserError, match=message):
        sweeps.sweep([VARIANTS[1], late], workdir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_table_has_the_mean_and_the_sample_deviation():
    runs = {seed: api.Run(None, {}, {"map": x}) for seed, x in enumerate((0.2, 0.4, 0.6))}
    rows = [
        Row(Variant("a|b", "demo", published=0.7), runs, {}),
        Row(Variant("c", ""), {}, {0: ""}),
    ]
    assert sweeps.table(rows).splitlines() == [
        "| Variant | Runs              | mAP           | Published |",
        "| ------- | ----------------- | ------------- | --------- |",
        r"| a\|b    | 3                 | 0.400 ± 0.200 | 0.700     |",
        "| c       | 0, and 1 diverged |               |           |",
    ]
    assert markdown_table([{"k": 1}]) == "| k |\n| - |\n| 1 |"


def test_the_table_counts_skipped_steps():
    runs = {seed: api.Run(None, {}, {"map": 0.5, "skipped_steps": seed}) for seed in (1, 2)}
    header, _, line = sweeps.table([Row(Variant("a", "demo"), runs, {})]).splitlines()
    assert header.endswith("| Skipped steps |") and line.split("|")[-2].strip() == "3"


def test_a_script_explains_a_mistake(photos, tmp_path):
    (script := tmp_path / "question.py").write_text(SCRIPT, "utf-8")
    words = [f"--data={photos}", f"--workdir={tmp_path}", "--only", "Plan"]
    _, said = Host(words, program=[script]).wait(2)
    assert "Did you mean Plain?" in said and "Traceback" not in said
