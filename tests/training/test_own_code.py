"""A run stores the user's own code, refuses a change of it, and imports none unasked."""

import json
import sys

import pytest

from detect.assemble import load_config
from detect.training import sources
from tests.helpers import TINY, cli_json, flags, refusal

HELPERS = "def scale(x):\n    return 2 * x\n"
MINE = """
import jax
import numpy as np
import my_helpers
from detect import losses
from detect.configs import component, demo

WEIGHTS = np.array([1.0, 2.0])
CALLS = []


@jax.jit
def extra(x):
    return my_helpers.scale(x) * WEIGHTS[0]


def my_loss(outputs, targets, priors):
    CALLS.append(1)
    loss = losses.ssd_loss(outputs, targets, priors)
    return loss._replace(terms=loss.terms | {"mine": extra(7.0) * loss.count})


def get_config():
    config = demo.get_config()
    config.loss = component("my_config:my_loss")
    return config
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes both modules with one replacement in them, as a new process would then find them."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_modules(old="", new=""):
        for name, text in (("my_config", MINE), ("my_helpers", HELPERS)):
            (tmp_path / f"{name}.py").write_text(text.replace(old, new), "utf-8")
            sys.modules.pop(name, None)
        return tmp_path / "my_config.py"

    yield write_modules
    write_modules()


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("7.0", "8.0", {"my_config:my_loss"}),
        ("WEIGHTS[0]", "WEIGHTS[1]", {"my_config:extra"}),
        ("[1.0, 2.0]", "[3.0, 2.0]", {"my_config:WEIGHTS"}),
        ("2 * x", "3 * x", {"my_helpers:scale"}),
        ("CALLS.append(1)", "CALLS.append( 1 )  # A comment.", set()),
        ("    return config", "    config.train.steps = 9\n    return config", set()),
    ],
)
def test_only_what_the_named_functions_reach_counts(old, new, changed, write):
    before = sources.checksums(load_config(write()))
    after = sources.checksums(load_config(write(old, new)))
    assert {name for name in before if before[name] != after[name]} == changed


@pytest.mark.slow
def test_a_run_stores_its_code_and_refuses_an_edited_loss(write, photos, tmp_path):
    command = "train", f"--config={write()}", f"--data={photos}", f"--workdir={tmp_path / 'run'}"
    scores = cli_json(*command, *flags(TINY))
    assert (tmp_path / "run/code-snapshot/my_helpers.py").read_text("utf-8") == HELPERS
    assert cli_json(*command, *flags(TINY)) == scores
    write("7.0", "8.0")
    assert "code.my_config:my_loss" in refusal(*command, *flags(TINY))


def test_scoring_a_received_run_imports_nothing_from_its_config(copy, monkeypatch):
    monkeypatch.chdir(copy)
    (copy / "stranger.py").write_text("open('ran', 'w').close()", "utf-8")
    record = json.loads((copy / "config.json").read_bytes())
    record["model"]["fn"], record["data"]["tree"] = "stranger:model", "drawn:tree"
    (copy / "config.json").write_text(json.dumps(record), "utf-8")
    refusal("eval", copy)
    cli_json("report", copy)
    assert not (copy / "ran").exists()
