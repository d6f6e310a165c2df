"""What YOLO9000's loss costs on a large tree, beside a plain sum of the same network's outputs.

    python benchmarks/wordtree.py 9k.tree [--config.KEY=VALUE ...]

Both run the whole step of the `yolo9000` config at its own size, through `detect.train`. Shapes are
fixed, so the cost does not depend on the pictures, which are drawn.
"""

import json
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from memory import peak_bytes

import detect
from detect import settings
from detect.cli.arguments import split_overrides
from detect.data import drawn
from detect.data.trees import read_tree
from detect.losses import Loss
from detect.ops import WordTree


def plain_sum(outputs, targets, anchors, **_):
    return Loss({"sum": outputs.sum(dtype=jnp.float32)}, jnp.ones(()), {})


def peak_gigabytes() -> float:
    on_device = jax.devices()[0].memory_stats()
    return (on_device["peak_bytes_in_use"] if on_device else peak_bytes()) / 1e9


def step_milliseconds(workdir: Path, overrides: dict) -> float:
    run = detect.train("yolo9000", workdir=workdir, overrides=overrides)
    entries = (workdir / "metrics.jsonl").read_bytes().splitlines()[1:]  # The first compiles.
    rate = np.median([json.loads(entry)["images_per_second"] for entry in entries])
    return 1000 * run.config["train"]["batch_size"] / rate


if __name__ == "__main__":
    typed, (tree,) = split_overrides()
    with tempfile.TemporaryDirectory() as scratch:
        nodes = WordTree(read_tree(Path(tree)).parents)
        costliest = nodes.siblings_on_paths.sum(axis=1).argsort()[-len(drawn.CLASSES) :]
        (node_map := Path(scratch, "shapes.map")).write_text(
            "\n".join(map(str, costliest)), "utf-8"
        )
        overrides = {
            "pretrained": "none",
            "data.sources": ["drawn:shapes"],
            "data.label_sources": ["drawn:labels"],
            "data.tree": tree,
            "data.map": node_map,
            "data.val_split": "none",
            "data.test_split": "none",
            "data.max_boxes": 64,
            "optimizer.learning_rate": 0.0,
            "train.multi_scale": (),
            "train.steps": 80,
            "train.log_every": 20,
        } | settings.typed(typed)
        plain = step_milliseconds(Path(scratch, "plain"), overrides | {"loss": {"fn": plain_sum}})
        print(f"plain sum  {plain:8.1f} ms a step, {peak_gigabytes():.1f} GB", flush=True)
        whole = step_milliseconds(Path(scratch, "tree"), overrides)
        print(
            f"tree loss  {whole:8.1f} ms a step, {peak_gigabytes():.1f} GB, "
            f"{whole / plain - 1:+.0%}"
        )
