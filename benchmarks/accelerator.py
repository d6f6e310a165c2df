"""What only an accelerator can tell. On a CPU each part shrinks, to show that it runs."""

import json
import subprocess
import sys
from pathlib import Path

from harness import THROUGHPUT, Row, Unmeasured, attempt, part, seconds_for
from training import train

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
SECONDS_TO_SAVE = 10
SHRUNK = ("model.image_size=64", "train.steps=2", "train.batch_size=2", "data.deduplicate=False")


def finetuned(bench, config, data, minutes, metric):
    """Returns a run's scores on test, with the seconds from its cold start to its exit."""
    workdir = bench.scratch / f"{config}-{data.name}"
    words = f"--config={config}", f"--data={data}", f"--workdir={workdir}"
    changes = f"eval.metric={metric}", *bench.pick([f"train.minutes={minutes}"], SHRUNK)
    flags = (f"--config.{change}" for change in changes)
    seconds, _ = bench.detect("train", *words, *flags, cold=bench.fast)
    return json.loads((workdir / "scores.json").read_bytes()) | {"seconds": seconds}


def scores(work, result):
    yield Row(work, "mAP", part(result, "map"))
    if not isinstance(result, str) and "stats" in result:
        yield Row(work, "AP50", result["stats"][1])
    yield Row(work, "s", part(result, "seconds"))


def suite(bench):
    for folder in sorted(path.parent for path in bench.data.glob("suite/*/data.yaml")):
        result = attempt(finetuned, bench, "finetune", folder, 1, "coco")
        yield from scores(f"`finetune` on {folder.name}", result)


def best_on_voc(bench):
    result = attempt(finetuned, bench, "finetune_best", bench.data / "voc07-5k", 5, "voc07")
    yield from scores("`finetune_best` on voc07-5k", result)


def deterministic(bench):
    batch = bench.pick(32, 2)
    config = bench.pick("yolov2_quick", "yolov2_demo")
    runs = [attempt(train, bench, config, batch, {"train.deterministic": x}) for x in (True, False)]
    ours, usual = (part(run, "rate") for run in runs)
    yield Row(f"`{config}`, deterministic", THROUGHPUT, ours, "detect, as usual", usual)


def pooling_seconds(fast):
    """Times a convolution and its pooling, with gradients: with the barrier, and without."""
    from unittest import mock

    import jax
    import jax.numpy as jnp

    from detect.nets.pooling import max_pool

    def seconds():
        def loss(kernel, x):
            layout = "NHWC", "HWIO", "NHWC"
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
            return jnp.square(max_pool(x)).sum()

        jax.clear_caches()
        call, dtype = jax.jit(jax.grad(loss)), jnp.bfloat16 if fast else jnp.float32
        x = jnp.ones((64 if fast else 1, 208, 208, 32), dtype)
        kernel = jnp.ones((3, 3, 32, 64), dtype)
        return 1000 * seconds_for(lambda: call(kernel, x).block_until_ready())

    times = {"with": seconds()}
    with mock.patch("jax.lax.optimization_barrier", lambda x: x):
        return times | {"without": seconds()}


def pooling(bench):
    times = attempt(bench.fresh, pooling_seconds, bench.fast)
    work = "Convolution and pooling, with gradients"
    yield Row(work, "ms", part(times, "with"), "Without the barrier", part(times, "without"))


def experiments(bench):
    """Goes on with the sweeps in runs/ for the time that is left. They take many such calls."""

    def sweep(name):
        size = bench.pick("full", "quick")
        workdir = bench.pick(Path("runs"), bench.scratch) / name
        words = f"--data={bench.data / 'voc07-5k'}", f"--workdir={workdir}", f"--size={size}"
        command = [sys.executable, EXPERIMENTS / f"{name}.py", *words, "--seeds=0"]
        left = bench.seconds_left()
        with subprocess.Popen(command) as process:
            try:
                return f"status {process.wait(left - SECONDS_TO_SAVE)}"
            except subprocess.TimeoutExpired:
                process.terminate()
                raise Unmeasured(f"out of time; it resumes from {workdir}") from None

    for name in bench.pick(("weak_labels", "ssd_ablations", "yolo_path"), ("weak_labels",)):
        yield Row(f"`experiments/{name}.py`", "", attempt(sweep, name))
