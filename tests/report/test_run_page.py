import base64
import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

from detect import assemble, ops
from detect.assemble.config import load_config
from detect.data import Results, decode
from detect.engine import devices
from detect.engine.step import first_state, train_step
from detect.training.report import first_batch
from tests.helpers import TINY, cli_json, python, refusal
from tests.report.pages import (
    NASTY,
    headlines,
    make_run,
    read_page,
    rows,
    scored_samples,
    sections,
)

ALWAYS = {"training", "config"}
OF_CLASSIFIER = ALWAYS | {"next", "classes", "confusion", "worst-images"}
OF_DETECTOR = OF_CLASSIFIER | {"precision-and-recall", "mistakes"}
SEEN = []


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run", *scored_samples())


def test_the_page_shows_the_one_mistake(run):
    page, scores = read_page(run / "report.html"), json.loads((run / "scores.json").read_bytes())
    assert sections(page) == OF_DETECTOR
    assert headlines(page)["mAP"] == f"{scores['map']:.3f}"
    assert {row[0]: row[1] for row in rows(page, "classes")} == {
        name: f"{ap:.3f}" for name, ap in scores["per_class"].items()
    }
    assert rows(page, "confusion") == [[f"{NASTY[0]}, predicted as {NASTY[1]}", "1"]]
    gains = [gain for _, gain in rows(page, "mistakes")]
    assert gains == [f"{1 - scores['map']:+.3f}"] + ["+0.000"] * 4
    (worst,) = page.xpath("//*[@id='worst-images']//figcaption")
    assert worst.text_content() == "1 undetected, 1 false positive report_0000.jpg"


def test_a_moved_run_gives_the_same_page(run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "elsewhere/run", ignore=lambda *_: ["report.html"])
    assert cli_json("report", moved) == {"report": str(moved / "report.html")}
    assert (moved / "report.html").read_bytes() == (run / "report.html").read_bytes()


def test_an_unfinished_run_shows_its_validation_and_no_old_analysis(run):
    (run / "scores.json").unlink()
    with (run / "metrics.jsonl").open("ab") as file:
        file.write(b'{"step": 31, "loss": null, "box_loss": null}\n{"step": 32, "lo')
    cli_json("report", run)
    page = read_page(run / "report.html")
    assert sections(page) == ALWAYS | {"classes"}
    assert "unfinished" in page.text_content() and "Scored on validation" in page.text_content()

    for name in ("metrics.jsonl", "report.json"):
        (run / name).unlink()
    cli_json("report", run)
    assert sections(read_page(run / "report.html")) == {"config"}


def test_a_run_with_nothing_to_score(tmp_path):
    page = read_page(make_run(tmp_path) / "report.html")
    assert sections(page) == ALWAYS and "no validation or test" in page.text_content()


@pytest.mark.parametrize("metric", ["voc07", "coco"])
def test_one_class_and_no_detections(tmp_path, metric):
    samples, results = scored_samples(["only"])
    page = read_page(make_run(tmp_path, samples, results.take([]), metric=metric) / "report.html")
    assert sections(page) - {"coco"} == OF_DETECTOR
    assert rows(page, "mistakes")[-1][1] == "+1.000"
    assert "nan" not in "".join(page.xpath("//@points | //td//text() | //dd/text()"))


def test_a_classifier(tmp_path):
    samples, _ = scored_samples()
    labels = np.array([0, 0, 1, 1, 2, 2], np.int32)
    samples = replace(samples.keep_boxes(samples.labels < 0), image_labels=labels)
    scores, predicted = np.repeat([0.1, 0.9], 6), np.append(labels, [0, 2, 1, 1, 2, 2])
    results = Results(np.tile(np.arange(6), 2), np.zeros((12, 4)), scores, predicted)
    page = read_page(make_run(tmp_path, samples, results, metric="top1") / "report.html")
    assert sections(page) == OF_CLASSIFIER
    assert headlines(page) == {"top-1": "0.833", "top-5": "1.000"}
    assert rows(page, "classes")[0] == [NASTY[0], "0.500", "2", "1.000"]
    assert page.xpath("//*[@class='scene']//b/text()") == [
        f"{NASTY[0]}, predicted as {NASTY[2]} (0.90)"
    ]


def test_a_large_tree_shows_the_scored_nodes_and_counts_ancestors(tmp_path):
    samples, results = scored_samples(["animal", "dog"])
    names = (*samples.classes, *(f"n{index}" for index in range(9416)))
    tree = {"parents": [-1] + [0] * 9417, "aliases": [], "with_boxes": [1]}
    make_run(tmp_path, replace(samples, classes=names), results, tree=tree)
    page = read_page(tmp_path / "report.html")
    objects = {row[0]: int(row[2]) for row in rows(page, "classes")}
    assert objects == {"animal": len(samples.labels), "dog": len(samples.labels) // 2}
    assert "9,418 items" in dict(rows(page, "config"))["model.classes"]
    assert (tmp_path / "report.html").stat().st_size < 300_000


@pytest.mark.slow
def test_many_classes_and_detections_give_a_small_page(tmp_path):
    samples, _ = scored_samples([f"class {index}" for index in range(200)], images=100)
    rng, count = np.random.default_rng(0), 500_000
    near = rng.integers(0, len(samples.boxes), count)
    boxes = samples.boxes[near] + rng.normal(0, 3, (count, 4))
    results = Results(samples.rows[near], boxes, rng.random(count), rng.integers(0, 200, count))
    page = read_page(make_run(tmp_path, samples, results) / "report.html")
    assert len(rows(page, "classes")) == 200 and "The 80 classes with" in page.text_content()
    assert (tmp_path / "report.html").stat().st_size < 3e6


def test_a_missing_image_does_not_stop_the_report(tmp_path):
    samples, results = scored_samples()
    make_run(tmp_path, replace(samples, pictures=[tmp_path / "gone.jpg"] * 6), results)
    assert sections(read_page(tmp_path / "report.html")) == OF_DETECTOR - {"worst-images"}


def test_a_comparison_lists_what_differs(run, tmp_path):
    other = make_run(tmp_path / "other/run", *scored_samples(), seed=7)
    cli_json("report", run, other, f"--out={tmp_path / 'both.html'}")
    page = read_page(tmp_path / "both.html")
    assert rows(page, "differences") == [["seed", "0", "7"]]
    assert [row[0] for row in rows(page, "scores")] == [str(run), str(other)]
    assert len(page.xpath("//*[@class='curve']//polyline")) == 2 * len(NASTY)
    assert "do not rank" not in page.text_content()

    unlike = make_run(tmp_path / "unlike", *scored_samples(["x"]))
    cli_json("report", run, unlike, make_run(tmp_path / "bare"), f"--out={tmp_path / 'all.html'}")
    assert "do not rank" in read_page(tmp_path / "all.html").text_content()


def test_refusals(run, tmp_path):
    assert "workdir of a training run" in refusal("report", tmp_path)
    assert ".html" in refusal("report", run, f"--out={run / 'config.json'}")
    (run / "report.json").write_text('{"format_version": 99}', "utf-8")
    assert "Upgrade" in refusal("report", run)


def test_reports_need_no_matplotlib():
    assert "matplotlib" not in python(
        "-c", "import sys, detect.training.report; print(*sys.modules)"
    )


def spying_augment(key, example, size, dtype):
    pixels, targets = ops.darknet_augment(key, example, size, dtype)
    jax.debug.callback(lambda *seen: SEEN.append(seen), pixels, targets)
    return pixels, targets


@pytest.mark.slow
def test_the_batch_is_the_one_that_the_first_step_sees(photos):
    config = load_config("demo", TINY | {"data.sources": [str(photos)], "seed": 3})
    run_data = assemble.read_data(config)
    config = assemble.resolve(config, run_data) | {"augment": {"fn": f"{__name__}:spying_augment"}}
    task = assemble.build_task(config, run_data.splits, None, assemble.build_evaluator(config))
    plan, positions = assemble.build_plan(config), devices.local_positions(4)

    def step(examples, places):
        state = first_state(plan, *task.init(jax.random.key(0)))
        train_step(task, plan, state, None, examples, places, 0.1, task.size(0))

    devices.parallel(step)(task.batch(0, positions), positions)
    jax.effects_barrier()
    in_training = list(SEEN)
    shown = first_batch(config, task)
    assert len(shown) == len(in_training) == 4
    for scene in shown:  # Callbacks come in any order.
        image = decode(base64.b64decode(scene["jpeg"]))
        pixels, targets = min(in_training, key=lambda seen: np.abs(seen[0] - image).mean())
        boxes = np.reshape([mark["box"] for mark in scene["views"][0]], (-1, 4))
        np.testing.assert_allclose(boxes, targets.boxes[targets.mask], atol=1e-4)
        assert np.abs(pixels - image).mean() < 15
