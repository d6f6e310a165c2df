"""Trains `voc`, the detector that ships in the package, on voc07-5k's training split.

    python experiments/voc.py --data=voc07-5k --workdir=runs/voc --out=detect/weights/voc

The backbone stays frozen, so only the layers after it are written. `detect eval voc` scores them.
"""

import argparse
from pathlib import Path

import detect
from detect.assemble.overrides import from_command_line
from detect.cli import process
from detect.cli.arguments import split_overrides
from detect.interop import named
from detect.models import store

RECIPE = {
    "pretrained": "backbone",
    "data.val_split": "holdout",
    "data.holdout": 0.04,
    "data.test_split": "none",
    "data.feature_megabytes": 8000,
    "model.image_size": 384,
    "model.stride": 8,
    # Mosaics and zooming out show it small objects, which other people's data is full of.
    "augment.num_images": 4,
    "augment.mosaic": 0.5,
    "augment.scales": (0.6, 1.25),
    "augment.focus": 0.5,
    "train.head_rate": 3.0,
    "train.freeze": ["backbone"],
    "train.crop_size": 352,
    "train.batch_size": 8,
    "train.repeats": 3,
    "train.epochs": 2,
    "train.average_decay": 0.995,
    "train.eval_every": 1440,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", required=True)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", default="finetune", help="whose network to train")
    overrides, words = split_overrides()
    args = parser.parse_args(words)
    with process.tuned():
        changes = RECIPE | from_command_line(overrides)
        run = detect.train(args.config, data=args.data, workdir=args.workdir, overrides=changes)
    named.ship(store.load(run.workdir), args.out)


if __name__ == "__main__":
    main()
