"""`detect import`."""

from argparse import Namespace

from detect.cli import Outcome
from detect.common.text import pluralise
from detect.interop.importing import import_model
from detect.structures import as_size


def run(args: Namespace) -> Outcome:
    saved = import_model(args.weights, args.out, cfg=args.cfg, names=args.names, resize=args.resize)
    spec, (height, width) = saved.spec, as_size(saved.spec["image_size"])
    family = spec["fn"].partition(":")[2]
    text = (
        f"{args.out} holds a {family} with {pluralise(len(spec['classes']), 'class')}. "
        f"Images are resized to {width} x {height} by {spec['resize']['mode']}."
    )
    if saved.partial:
        text = (
            f"{args.out} holds the first layers of a network. Train from it with --init={args.out}."
        )
    return Outcome({"model": str(args.out), "partial": saved.partial, "spec": spec}, text)
