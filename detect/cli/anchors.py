"""`detect anchors`."""

import functools
from argparse import Namespace

import numpy as np

from detect import assemble, data, ops
from detect.assemble.anchors import anchor_levels, box_sizes, fit_anchors
from detect.assemble.overrides import from_command_line
from detect.cli import Outcome
from detect.common.concurrency import prefetch_map
from detect.common.text import pluralise
from detect.errors import UserError
from detect.structures import as_size

DEFAULT_K, MAX_K_PLOTTED, MAX_K = 5, 12, 256


def run(args: Namespace) -> Outcome:
    if not (args.config or args.data):
        raise UserError("Give --config=CONFIG to list its anchors, or --data=DATA to fit some.")
    if args.config and args.k is None:
        return _of_config(args)
    if not args.data:
        raise UserError("-k fits anchors to data. Name it: --data=DATA.")
    args.k = DEFAULT_K if args.k is None else args.k
    if not 1 <= args.k <= MAX_K:
        raise UserError(f"-k is {args.k}, but must be from 1 to {MAX_K}.")
    return _of_data(args)


def _of_config(args: Namespace) -> Outcome:
    config = assemble.load_config(args.config, from_command_line(args.overrides))
    if args.data:
        dataset = assemble.read_source(args.data, images=args.images, pixels=False)
        config = assemble.resolve(config, assemble.RunData.of(config, dataset))
    if not (levels := anchor_levels(config)):
        raise UserError(f"{config['model']['fn']} has no anchors.")
    if args.plot:
        from detect.report import plots

        unclipped, size = anchor_levels(config, clipped=False), config["model"]["image_size"]
        plots.save(plots.anchor_levels(levels, unclipped, as_size(size)), args.plot)
    boxes = np.concatenate([level.reshape(-1, 4) for level in levels])
    lines = [
        f"Level {index}: {pluralise(len(level), 'cell'):>11} x {pluralise(level.shape[1], 'shape')}"
        for index, level in enumerate(levels)
    ]
    return Outcome({"boxes": boxes.tolist()}, "\n".join([*lines, f"{len(boxes):,} anchors"]))


def _of_data(args: Namespace) -> Outcome:
    dataset = assemble.read_source(args.data, images=args.images, pixels=False)
    name, samples = data.training_split(dataset, args.split)
    sizes = box_sizes(samples)
    counts = sorted({args.k, *range(1, MAX_K_PLOTTED + 1)}) if args.plot else [args.k]
    fit = functools.partial(fit_anchors, sizes, distance=args.distance)
    fits = dict(zip(counts, prefetch_map(fit, counts), strict=True))  # Each k compiles.
    mean_ious = {k: float(ops.mean_iou(sizes, one)) for k, one in fits.items()}
    anchors = fits[args.k]
    if args.plot:
        from detect.report import plots

        nearest = np.asarray(ops.shape_iou(sizes, anchors).argmax(axis=1))
        plots.save(plots.clusters(sizes, anchors, nearest, mean_ious), args.plot)
    lines = [
        f"Width and height as fractions of the image, from {len(sizes):,} boxes of {name}:",
        *(f"  {width:.4f}  {height:.4f}" for width, height in anchors),
        f"Mean IoU {mean_ious[args.k]:.4f}",
    ]
    return Outcome({"sizes": anchors.tolist(), "mean_iou": mean_ious[args.k]}, "\n".join(lines))
