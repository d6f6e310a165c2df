"""Twenty hard kills for each model: python -m tests.cluster.kills"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

from numpy.testing import assert_equal

from detect.models.store import WEIGHTS_FILE
from tests.cluster.processes import MODELS, Host, kill_and_restart, train_words
from tests.helpers import read_metrics, write_voc


def compare(model, data, folder, steps, kills):
    """Checks a run that is killed again and again against an unbroken one."""
    whole, broken = folder / f"{model}-whole", folder / f"{model}-broken"
    length = {"train.steps": steps, "train.eval_every": 20, "train.checkpoint_every": 5}
    Host(train_words(model, data, whole, **length)).wait()
    inside = kill_and_restart(train_words(model, data, broken, **length), broken, steps, kills)

    def outcome(workdir):
        entries = [
            (entry["step"], entry["loss"], entry.get("map")) for entry in read_metrics(workdir)
        ]
        weights = zlib.crc32((workdir / "model" / WEIGHTS_FILE).read_bytes())
        return json.loads((workdir / "config.json").read_bytes())["train"], entries, weights

    assert_equal(outcome(broken), outcome(whole))
    assert inside, "No kill landed inside a save."
    return inside


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        data = write_voc(Path(scratch, "data"), {"train": 30, "val": 5})
        for model in sys.argv[1:] or MODELS:
            inside = compare(model, data, Path(scratch), steps=400, kills=20)
            print(f"{model}: bit-identical after 20 kills, {inside} of them inside a save")
