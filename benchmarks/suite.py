"""Fine-tunes detect and ultralytics on each data set for equal minutes, and prints their scores.

    python benchmarks/suite.py SUITE --workdir=runs/suite --peer-weights=yolo11n.pt [--minutes=5]

SUITE holds a folder for each set, in YOLO's format, with train, val and test. The runs take turns
on the whole machine, each from a cold start, and the same command goes on where it was stopped.
Both sides are scored by the same code, by COCO's rules. Without --peer-weights, only detect runs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from detect import data, metrics
from detect.common.text import markdown_table


def run_detect(args, folder, workdir):
    """Returns the COCO scores on test, with the seconds from start to exit and the input size."""
    shutil.rmtree(workdir, ignore_errors=True)  # A resumed run's time would be too short.
    words = f"--config={args.config}", f"--minutes={args.minutes}", "--config.eval.metric=coco"
    command = [sys.executable, "-m", "detect", "train", f"--data={folder}", f"--workdir={workdir}"]
    with tempfile.TemporaryDirectory() as empty:
        start, cold = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": empty}
        subprocess.run([*command, *words], env=cold, stdout=sys.stderr, check=True)
        seconds = time.perf_counter() - start
    size = json.loads((workdir / "config.json").read_bytes())["model"]["image_size"]
    scores = json.loads((workdir / "scores.json").read_bytes())
    return scores | {"seconds": seconds, "image_size": int(np.max(size))}


def run_peer(args, folder, workdir, image_size):
    """Returns the same for the peer, whose minutes are all for training."""
    script = Path(__file__).with_name("peer_ultralytics.py")
    words = f"--weights={args.peer_weights}", f"--minutes={args.minutes}"
    command = [args.peer_python, script, folder, workdir, *words, f"--image-size={image_size}"]
    subprocess.run(command, stdout=sys.stderr, check=True)
    outcome = json.loads((workdir / "detections.json").read_bytes())
    return score(folder, outcome["detections"]) | {"seconds": outcome["seconds"]}


def score(folder, detections):
    """Scores rows of (x1, y1, x2, y2, score, label), given by the file names of test images."""
    test = data.read(folder).splits["test"]
    tables = [np.reshape(detections[Path(str(file)).name], (-1, 6)) for file in test.pictures]
    rows, table = np.repeat(np.arange(len(test)), [*map(len, tables)]), np.concatenate(tables)
    return metrics.score("coco", test, data.Results(rows, table[:, :4], *table[:, 4:].T))


def once(run, args, folder, name, *more):
    """Returns a run's stored result, and runs it first if there is none."""
    workdir = args.workdir / f"{folder.name}-{name}-{args.minutes:g}"
    if not (result := Path(f"{workdir}.json")).exists():
        result.write_text(json.dumps(run(args, folder, workdir, *more)), "utf-8")
    return json.loads(result.read_bytes())


def table(results):
    """Formats the scores of each side on each set, and their means."""
    lines = []
    for side, by_set in results.items():
        pairs = {name: (x["stats"][1], x["stats"][0]) for name, x in by_set.items()}
        pairs["Mean"] = np.mean(list(pairs.values()), axis=0)
        cells = {name: f"{ap50:.3f} / {ap:.3f}" for name, (ap50, ap) in pairs.items()}
        minutes = [x["seconds"] / 60 for x in by_set.values()]
        lines.append(
            {"AP50 / AP": side, **cells, "Minutes": f"{min(minutes):.1f} to {max(minutes):.1f}"}
        )
    return markdown_table(lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suite", type=Path, metavar="SUITE")
    add("--workdir", type=Path, required=True)
    add("--minutes", type=float, default=5)
    add("--config", default="finetune")
    add("--peer-weights", help="a .pt file of ultralytics, or YOLOv5n's tensors as .safetensors")
    add("--peer-python", default=sys.executable, help="a Python that has ultralytics")
    args = parser.parse_args()

    results = {}
    for folder in sorted(path.parent for path in args.suite.glob("*/data.yaml")):
        ours = once(run_detect, args, folder, Path(args.config).stem)
        results.setdefault(args.config, {})[folder.name] = ours
        if args.peer_weights:
            theirs = once(run_peer, args, folder, "ultralytics", ours["image_size"])
            results.setdefault("ultralytics", {})[folder.name] = theirs
    if not results:
        parser.error(f"no folder in {args.suite} has a data.yaml")
    print(table(results))


if __name__ == "__main__":
    main()
