"""That the benchmarks' parts still work. Nothing here asserts a speed."""

import importlib
import math
import time

import pytest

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
