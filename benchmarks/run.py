"""Times detect against its peers, on the accelerator if there is one, and prints a table.

    python benchmarks/run.py [GROUP ...] [--minutes M]

The peers need torch and torchvision, and pycocotools. Only `suite` and `voc`, which `all` leaves
out, need data and pretrained weights. On an accelerator one group ends within nine minutes.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import accelerator
import commands
import functions
import headline
import limits
import readers
import training
from harness import THROUGHPUT, Bench

from detect.common.text import markdown_table

MINUTES_ON_ACCELERATOR = 8.75


GROUPS = {
    "headline": [commands.start_up, headline.measure],
    "resnet18": [training.resnet18],
    "models": [training.other_models, training.yolo9000, training.multi_scale],
    "commands": [commands.on_data, commands.on_a_model],
    "functions": [functions.pure, functions.layers],
    "readers": [readers.large_coco, readers.every_format],
    "metrics": [readers.every_metric],
}
WITH_DATA = {
    "suite": [
        accelerator.suite,
        functions.layers,
        accelerator.pooling,
        accelerator.deterministic,
        training.yolo9000,
    ],
    "voc": [accelerator.best_on_voc, accelerator.experiments],
}
"""With `headline`, these are all that is to be measured on an accelerator."""


def cells(row):
    def shown(figure):
        if isinstance(figure, str):
            return figure
        return f"{figure:,.0f} {row.unit}" if figure >= 100 else f"{figure:.3g} {row.unit}"

    line = {"Work": row.work, "detect": shown(row.ours)}
    if row.peer:
        line |= {"Peer": row.peer, "Its figure": shown(row.theirs)}
    if not isinstance(row.ours, str) and not isinstance(row.theirs, str):
        lead = row.ours / row.theirs if row.unit == THROUGHPUT else row.theirs / row.ours
        line["Lead"] = f"{lead:.2f}"
    return line | ({"Of the limit": f"{row.share:.0%}"} if row.share else {})


def main():
    began = time.monotonic()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, groups = parser.add_argument, GROUPS | WITH_DATA
    add("groups", nargs="*", metavar="GROUP", help=f"{', '.join(groups)} or all; default: headline")
    add("--minutes", type=float, help="stop by then; for one group on an accelerator, under 9")
    add("--data", type=Path, metavar="DIR", help="the folder that holds suite/ and voc07-5k/")
    add("--tree", type=Path, help="darknet's 9k.tree, in place of a regular one of its size")
    args = parser.parse_args()
    names = list(GROUPS) if args.groups == ["all"] else args.groups or ["headline"]
    if unknown := [name for name in names if name not in groups]:
        parser.error(f"there is no group {unknown[0]}")
    if not args.data and WITH_DATA.keys() & {*names}:
        parser.error("suite and voc need --data")

    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # The peers use one GPU.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # The user's own compiled programs would hide a cold start.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(scratch, "compiled"))
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
        bench = Bench(Path(scratch), math.inf, *(x and x.resolve() for x in (args.tree, args.data)))
        description, bench.fast, bench.half, bench.limit = bench.fresh(limits.hardware)
        limited = bench.fast and len(names) == 1
        default_minutes = MINUTES_ON_ACCELERATOR if limited else math.inf
        bench.deadline = began + 60 * (args.minutes or default_minutes)
        print(description, flush=True)
        for name in names:
            lines = []
            for row in (row for measure in groups[name] for row in measure(bench)):
                lines.append(cells(row))
                print(f"{time.monotonic() - began:4.0f} s ", *lines[-1].values(), file=sys.stderr)
            print(f"\n{name}\n\n{markdown_table(lines)}", flush=True)


if __name__ == "__main__":
    main()
