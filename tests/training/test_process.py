"""A library call leaves its process as it found it."""

import gc
import json
import logging
import sys
from pathlib import Path

import jax
import pytest

import detect
from tests.helpers import TINY, python

SCRIPT = """
import io, json, logging, os, signal, sys
import cv2, jax, detect
import flax.linen  # On jax 0.12, its first import makes every jitted function trace again.

def state():
    return {
        "path": list(sys.path),
        "jax": {name: repr(value) for name, value in jax.config.values.items()},
        "XLA_FLAGS": os.environ.get("XLA_FLAGS"),
        "handlers": [repr(logging.getLogger(name).handlers) for name in ("", "detect")],
        "propagate": logging.getLogger("detect").propagate,
        "signals": [repr(signal.getsignal(x)) for x in (signal.SIGINT, signal.SIGTERM)],
    }

traces = []
mine = jax.jit(lambda x: traces.append(x) or x + 1)
config, data, overrides = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
os.chdir(os.path.dirname(config))
before, sys.stderr = state(), io.StringIO()
mine(1)
detect.train(config, data=data, workdir="run", overrides=overrides)
detect.evaluate("run")
detect.load("run")(data + "/JPEGImages/val_0000.jpg")
mine(1)
print(json.dumps([before, state(), len(traces), sys.stderr.getvalue()]))
"""


@pytest.mark.slow
def test_training_scoring_and_predicting_change_no_setting(photos, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT, "utf-8")
    (config := tmp_path / "configs" / "mine.py").parent.mkdir()
    config.write_text("from detect.configs.demo import get_config", "utf-8")
    overrides = json.dumps(TINY | {"train.deterministic": True})

    output = python(script, config, photos, overrides, JAX_COMPILATION_CACHE_DIR="")

    before, after, traces, messages = json.loads(output)
    assert after == before and traces == 1
    assert sum(line.startswith("step 4 of 4") for line in messages.splitlines()) == 1


def test_messages_go_to_the_programs_own_logging(copy, caplog, capsys):
    with caplog.at_level(logging.INFO):
        detect.train(workdir=copy)
    assert "no steps left" in caplog.text and "no steps left" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It counts Linux's memory mappings.")
def test_a_run_leaves_no_compiled_programs_mapped(finished, photos, tmp_path):
    def mappings():
        gc.collect()
        return Path("/proc/self/maps").read_bytes().count(b"\n")

    before, arrays = mappings(), len(jax.live_arrays())
    detect.train("demo", data=photos, workdir=tmp_path, overrides=TINY)
    assert mappings() - before < 150  # As the tests compile them, its programs hold over 350.
    assert len(jax.live_arrays()) <= arrays
