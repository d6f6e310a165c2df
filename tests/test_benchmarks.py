"""That the benchmarks' parts still work. Nothing here asserts a speed."""

import importlib
import math
import time

import numpy as np
import pytest

from detect import data
from tests.helpers import ROOT, TINY


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.slow
def test_a_training_run_gives_a_row(module, tmp_path):
    bench, training = module("harness").Bench(tmp_path, math.inf), module("training")
    run = training.train(bench, "demo", 4, TINY)
    assert 0 < run["first"] < run["seconds"]
    row = training.row(bench, "Tiny", run, "A peer", run["rate"] / 2)
    assert module("run").cells(row)["Lead"] == "2.00"
    assert row.share / run["rate"] > 2 * 16 * 16 * 27 * 4  # The first layer's operations alone.


def test_failures_and_the_deadline_become_cells(module, tmp_path):
    harness = module("harness")
    bench = harness.Bench(tmp_path, math.inf)
    assert harness.attempt(bench.fresh, int, "x").startswith("ValueError")
    assert harness.attempt(bench.detect, "check", tmp_path / "nothing").startswith("status 2")
    bench.deadline = time.monotonic() + 1
    assert harness.attempt(bench.fresh, time.sleep, 1000) == "out of time"
    bench.deadline = time.monotonic() + 0.1
    assert harness.attempt(bench.detect, "demo", f"--workdir={tmp_path}") == "out of time"
    cells = module("run").cells(harness.Row("Work", "s", 1.0, "A peer", "out of time"))
    assert cells["Its figure"] == "out of time" and "Lead" not in cells


def test_the_suite_scores_a_peers_detections_by_file_name(module, photos):
    suite, test = module("suite"), data.read(photos).splits["test"]
    rows = np.c_[test.boxes, np.ones(len(test.boxes)), test.labels]
    right = {file.name: rows[test.rows == i].tolist() for i, file in enumerate(test.pictures)}
    perfect, none = (
        suite.score(photos, detections) | {"seconds": seconds}
        for detections, seconds in (
            (dict(reversed(right.items())), 60),
            (dict.fromkeys(right, ()), 90),
        )
    )
    last_line = suite.table({"peer": {"a": perfect, "b": none}}).splitlines()[-1]
    cells = [cell.strip() for cell in last_line.split("|")[2:-1]]
    assert cells == ["1.000 / 1.000", "0.000 / 0.000", "0.500 / 0.500", "1.0 to 1.5"]
