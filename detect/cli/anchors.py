"""`detect anchors`."""

from argparse import Namespace

import numpy as np

from detect import assemble, settings
from detect.cli import Outcome
from detect.structures import as_size


def run(args: Namespace) -> Outcome:
    config = settings.load(args.config, settings.typed(args.overrides))
    levels = assemble.anchors(config)
    if args.plot:
        from detect.report import plots

        unclipped, size = assemble.anchors(config, clipped=False), config["model"]["image_size"]
        plots.save(plots.anchor_levels(levels, unclipped, as_size(size)), args.plot)
    boxes = np.concatenate([level.reshape(-1, 4) for level in levels])
    lines = [
        f"Level {index}: {len(level):>5,} cells x {level.shape[1]} shapes"
        for index, level in enumerate(levels)
    ]
    return Outcome({"boxes": boxes.tolist()}, "\n".join([*lines, f"{len(boxes):,} anchors"]))
