"""`detect check`."""

from argparse import Namespace
from typing import Any

from detect import data
from detect.cli import USER_ERROR, Outcome
from detect.common.progress import log
from detect.data.sources import open_source
from detect.report import data_page, page


def run(args: Namespace) -> Outcome:
    config, options = None, {}
    if args.config or args.overrides:
        # Imported here, so that checking data alone needs no JAX.
        from detect import assemble
        from detect.assemble.anchors import coverage
        from detect.assemble.overrides import from_command_line

        config = assemble.load_config(args.config or "finetune", from_command_line(args.overrides))
        options = assemble.read_options(config)
    try:
        dataset = open_source(args.data, images=args.images, **options | {"check_images": True})
    except data.Refused as refusal:
        dataset = refusal.dataset
    report, fit = data.check(dataset), ""
    if config and not report["errors"]:
        with dataset.findings.collecting():  # The config's refusal joins the report's.
            run_data = assemble.RunData.of(config, dataset)
            resolved = assemble.resolve(
                config, run_data, assemble.load_start(config, dataset.classes)
            )
            report["fit"] = coverage(resolved, run_data.splits.train)
            fit = _describe(report["fit"])
    if args.report:
        page.save(args.report, data_page.render(dataset, report, fit))
        log.info("The page is %s.", args.report)
    text = "\n\n".join(filter(None, [data.describe(report), fit]))
    return Outcome(report, text, USER_ERROR if report["errors"] else 0)


def _describe(fit: dict[str, Any]) -> str:
    height, width = fit["image_size"]
    advice = " A larger model.image_size would help them." if fit["too_small"] else ""
    lines = [
        f"On an input of {width} x {height}:",
        f"  {fit['too_small']:,} of {fit['boxes']:,} training boxes have a side under "
        f"{fit['smallest_side']} pixels.{advice}",
    ]
    if "anchor_recall" in fit:
        lines.append(
            f"  {fit['anchor_recall']:.1%} have an anchor shape with an IoU of 0.5 or more, and "
            f"the mean of the best IoU is {fit['anchor_mean_iou']:.3f}."
        )
    return "\n".join(lines)
