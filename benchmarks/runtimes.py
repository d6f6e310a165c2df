"""Times one image through a model in each runtime and precision, and scores each file.

    python benchmarks/runtimes.py MODEL IMAGE [--data=DATA]

The peer is the bare float32 file in onnxruntime, on an input that is already resized. Every other
figure is a whole call on the decoded image. All take turns, so that they share the machine's noise.
"""

import argparse
import contextlib
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import seconds_for

import detect
from detect.common.text import markdown_table
from detect.data import decode
from detect.inference.onnx_runtime import ENGINES, import_onnxruntime

ROUNDS = 9
PEER = "The bare file, onnxruntime", "float32"


def calls_to_time(model, files, image):
    """Returns a call for each (runtime, precision)."""
    detectors = {("jax", "auto"): detect.load(model)}
    for engine in filter(importlib.util.find_spec, ENGINES):
        detectors |= {(engine, x): detect.load(file, runtime=engine) for x, file in files.items()}
    bare = import_onnxruntime().InferenceSession(files["float32"])
    resized = {"images": detectors["jax", "auto"].runtime.preprocess(image)[0][None]}
    calls = {key: lambda detector=detector: detector(image) for key, detector in detectors.items()}
    return {PEER: lambda: bare.run(None, resized)} | calls


def start_to_exit(*words):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "detect", *words], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("--data", help="to calibrate int8 on; default: the run's own")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the files here, and reuse them"
    )
    args = parser.parse_args()

    with (
        contextlib.nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory() as folder
    ):
        files = {x: Path(folder, f"{x}.onnx") for x in ("float32", "int8")}
        for precision, file in files.items():
            if not file.exists():
                data = args.data if precision == "int8" else None
                print(detect.export(args.model, file, precision=precision, data=data))
        calls = calls_to_time(args.model, files, decode(args.image))
        rounds = [{key: seconds_for(x, 0.5) for key, x in calls.items()} for _ in range(ROUNDS)]
        seconds = {key: statistics.median(times[key] for times in rounds) for key in calls}
        lines = []
        for (runtime, precision), median in seconds.items():
            line = {"Runtime": runtime, "Precision": precision, "ms": f"{1000 * median:.1f}"}
            line["Lead"] = f"{seconds[PEER] / median:.2f}"
            if (runtime, precision) != PEER:
                words = "predict", files.get(precision, args.model), args.image
                least = min(start_to_exit(*words, f"--runtime={runtime}") for _ in range(2))
                line["`detect predict`, start to exit"] = f"{least:.2f} s"
            lines.append(line)
        print(markdown_table(lines))


if __name__ == "__main__":
    main()
