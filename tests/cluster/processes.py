"""Real `detect` processes, alone or as hosts of one cluster on the loopback address."""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time

from detect.engine.checkpoints import saved_steps
from tests.helpers import ROOT, TINY, TINY_FINETUNE, flags

SHORT = {
    "train.steps": 10,
    "train.batch_size": 8,
    "train.eval_every": 5,
    "train.average_decay": 0.9,
}
SHORT |= {
    "train.checkpoint_every": 5,
    "optimizer.fn": "detect.engine:sgd",
    "optimizer.learning_rate": 0.002,
}
MULTI_SCALE = {key: value for key, value in TINY.items() if "priors" not in key}
MULTI_SCALE |= {"model.head.filters": 8, "train.multi_scale": (1, 2), "seed": 1}
STORED_MOSAICS = {"augment.num_images": 4, "train.freeze": "backbone", "train.repeats": 2}
MODELS = {
    "ssd": ["--config=demo", *flags(TINY | SHORT)],
    "yolov2": ["--config=yolov2_demo", *flags(MULTI_SCALE | SHORT)],
    "anchor_free": flags(TINY_FINETUNE | STORED_MOSAICS | SHORT),
}
PATIENCE = 600


def train_words(model, data, workdir, **overrides):
    return ["train", *MODELS[model], f"--data={data}", f"--workdir={workdir}", *flags(overrides)]


class Host:
    def __init__(self, words, devices=1, program=("-m", "detect"), **environment):
        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        env = (
            os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)} | environment
        )
        command = [sys.executable, *program, *map(str, words)]
        self.process = subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=self._out, stderr=self._err
        )

    def wait(self, status=0):
        """(standard output, standard error), once it has ended with this status, if any."""
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        with self._out, self._err:
            self._out.seek(0), self._err.seek(0)
            out, err = self._out.read().decode(), self._err.read().decode()
        assert status in (None, self.process.returncode), (self.process.returncode, err[-3000:])
        return out, err

    def runs_until(self, condition):
        """Whether the condition came to hold before the process ended."""
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            if condition():
                return True
            time.sleep(0.002)
        return False


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def cluster(words_by_host, devices=1):
    """One host for each list of words."""
    address, count = free_address(), len(words_by_host)
    return [
        Host(words, devices, DETECT_DISTRIBUTED=f"{address}/{index}/{count}")
        for index, words in enumerate(words_by_host)
    ]


def logged_steps(workdir):
    path = workdir / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def is_saving(workdir):
    """Whether a checkpoint newer than every whole one has been begun."""
    folder = workdir / "checkpoints"
    begun = [int(path.name) for path in folder.iterdir()] if folder.exists() else []
    return max(begun, default=0) > max(saved_steps(folder), default=0)


def kill_and_restart(words, workdir, steps, kills, seed=0):
    """Runs to the end through `kills` hard kills. Returns how many left a save half done."""
    rng, inside = random.Random(seed), 0
    for kill, step in enumerate(sorted(rng.sample(range(2, steps * 9 // 10), kills))):
        host, before = Host(words), (workdir / "metrics.jsonl").stat().st_mtime_ns if kill else 0
        assert host.runs_until(
            lambda step=step, before=before: (
                logged_steps(workdir) >= step
                and (workdir / "metrics.jsonl").stat().st_mtime_ns != before
            )
        )
        if kill % 2:
            time.sleep(rng.uniform(0, 0.05))
        else:
            assert host.runs_until(lambda: is_saving(workdir))
        host.process.kill()
        host.wait(None)
        inside += is_saving(workdir)
    Host(words).wait()
    return inside
