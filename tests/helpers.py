"""What several test files need: small runs, small data and the command line."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

from detect import cli
from detect.assemble.config import load_config
from detect.common.progress import log
from detect.data import synthetic
from detect.models.spec import variable_shapes

ROOT = Path(__file__).parents[1]

TINY = {
    "model.image_size": 32,
    "model.backbone.filters": (4, 4, 8, 8),
    "model.priors.sizes": (6, 12, 24),
    "train.steps": 4,
    "train.batch_size": 4,
    "train.log_every": 1,
    "train.checkpoint_every": 2,
}
"""Overrides under which the demo config compiles and trains in a few seconds."""
TINY_FINETUNE = {
    "pretrained": "none",
    "model.backbone.fn": "detect.nets:small_darknet",
    "model.backbone.filters": (4, 4, 8, 8),
    "model.filters": 8,
    "model.stride": 16,
    "model.image_size": 64,
    "train.steps": 4,
    "train.batch_size": 4,
    "train.log_every": 1,
}
"""The same for finetune."""


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def train_command(data, workdir, **overrides):
    """The words that train a tiny SSD."""
    words = "train", "--config=demo", f"--data={data}", f"--workdir={workdir}"
    return *words, *flags(TINY | overrides)


def spec_of(config, classes, overrides=None):
    return load_config(config, overrides)["model"] | {"classes": [f"c{i}" for i in range(classes)]}


def count_variables(model, kind="params", under=()):
    tree = variable_shapes(model)[kind]
    for name in under:
        tree = tree[name]
    return sum(int(np.prod(leaf.shape)) for leaf in jax.tree.leaves(tree))


def write_voc(folder, counts, classes=synthetic.CLASSES[:3]):
    """A VOC folder of drawn shapes, with `counts` images by split. The split all has no list."""
    for part in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for split, count in counts.items():
        samples = synthetic.draw_samples(split, count, classes)
        if split != "all":
            (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(samples.ids), "utf-8")
        for row, name in enumerate(samples.ids):
            one = samples.take([row])
            objects = "".join(
                f"<object><name>{classes[label]}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}"
                f"</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
                for (x1, y1, x2, y2), label in zip(one.boxes, one.labels, strict=True)
            )
            size = "<size><height>{}</height><width>{}</width></size>".format(*one.sizes[0])
            xml = f"<annotation>{size}{objects}</annotation>"
            (folder / f"Annotations/{name}.xml").write_text(xml, "utf-8")
            (folder / f"JPEGImages/{name}.jpg").write_bytes(one.pictures[0].read_bytes())
    return folder


def run_cli(*words):
    """(exit status, standard output, standard error) of a command, run in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.main([str(word) for word in words])
    return status, out.getvalue(), err.getvalue()


def cli_json(*words):
    status, out, err = run_cli(*words, "--json")
    assert status == 0, err
    return json.loads(out)


def refusal(*words):
    """The message of a command that must end as a user's mistake."""
    status, out, err = run_cli(*words)
    assert (status, out) == (2, ""), err
    return err


def python(*words, devices=1, **environment):
    """The standard output of a new Python process with this many CPU devices."""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | environment
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(
        command, cwd=ROOT, env=env, capture_output=True, encoding="utf-8", timeout=600
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def read_metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_bytes().splitlines()]


@contextlib.contextmanager
def terminating_at(words):
    """Sends this process SIGTERM whenever it logs a line that starts so."""

    def watch(record):
        if record.getMessage().startswith(words):
            signal.raise_signal(signal.SIGTERM)
        return True

    log.addFilter(watch)
    try:
        yield
    finally:
        log.removeFilter(watch)
