"""`detect check`."""

from argparse import Namespace
from typing import Any

from detect import data
from detect.cli import USER_ERROR, Outcome


def run(args: Namespace) -> Outcome:
    if args.config or args.overrides:
        return _with_config(args)
    report = data.inspect(args.data, images=args.images)
    return Outcome(report, data.describe(report), USER_ERROR if report["errors"] else 0)


def _with_config(args: Namespace) -> Outcome:
    from detect import assemble, settings  # Data alone is checked without JAX.

    config = settings.load(args.config or "finetune", settings.typed(args.overrides))
    try:
        dataset = data.read(args.data, images=args.images, **assemble.read_options(config))
    except data.Refused as refusal:
        report = data.check(refusal.dataset)
        return Outcome(report, data.describe(report), USER_ERROR)
    found = assemble.Data(assemble.choose_splits(config, [dataset]), dataset)
    fit = assemble.coverage(assemble.resolve(config, found), found.splits.train)
    report = data.check(dataset)
    return Outcome(report | {"fit": fit}, f"{data.describe(report)}\n\n{_describe(fit)}")


def _describe(fit: dict[str, Any]) -> str:
    height, width = fit["image_size"]
    lines = [
        f"On an input of {width} x {height}:",
        f"  {fit['too_small']:,} of {fit['boxes']:,} training boxes have a side under "
        f"{fit['smallest_side']} pixels."
        + " A larger model.image_size would help them."
        * bool(fit["too_small"]),
    ]
    if "anchor_recall" in fit:
        lines.append(
            f"  {fit['anchor_recall']:.1%} have an anchor shape with an IoU of 0.5 or more, and "
            f"the mean of the best IoU is {fit['anchor_mean_iou']:.3f}."
        )
    return "\n".join(lines)
