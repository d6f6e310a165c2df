"""Run as a program: trains the toy and a tiny SSD on however many devices there are."""

import dataclasses
import json
import sys
from pathlib import Path

import jax
import numpy as np
import optax

import detect
from detect import assemble
from detect.assemble.config import load_config
from detect.engine.loop import fit
from tests.engine import toy
from tests.helpers import TINY, read_metrics


def gradient_and_losses(task, plan, workdir):
    """One step of plain SGD at a rate of 1 subtracts the gradient, which Adam would hide."""
    published = []
    plan = dataclasses.replace(plan, optimizer=optax.sgd, steps=10, checkpoint_every=1)
    plan = dataclasses.replace(plan, schedule=lambda step: 0.01 + 0.99 * (step == 0))
    start = jax.device_get(task.init(jax.random.key(0)))

    fit(
        task._replace(evaluate=None, init=lambda key: start),
        plan,
        workdir,
        published.append,
    )
    gradient = jax.tree.leaves(jax.tree.map(np.subtract, start[0], published[0][0]))
    losses = [entry["loss"] for entry in read_metrics(workdir)]
    return {
        "gradient": np.concatenate([leaf.ravel() for leaf in gradient]).tolist(),
        "losses": losses,
    }


if __name__ == "__main__":
    data, model, workdir = map(Path, sys.argv[1:])
    config = load_config("demo", TINY | {"data.sources": [data], "train.batch_size": 8})
    found = assemble.read_data(config)
    config = assemble.resolve(config, found)
    ssd = assemble.build_task(config, found.splits, None, assemble.build_evaluator(config))
    results = {
        "toy": gradient_and_losses(toy.TASK, toy.plan(), workdir / "toy"),
        "ssd": gradient_and_losses(ssd, assemble.build_plan(config), workdir / "ssd"),
        "scores": detect.evaluate(model, "drawn:shapes", split="val"),
    }
    print(json.dumps(results))
