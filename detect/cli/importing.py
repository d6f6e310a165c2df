"""`detect import`."""

from argparse import Namespace

from detect.cli import Outcome
from detect.common.text import pluralise
from detect.interop.convert import import_model
from detect.structures import as_size


def run(args: Namespace) -> Outcome:
    stored = import_model(
        args.weights, args.out, cfg=args.cfg, names=args.names, resize=args.resize
    )
    spec, (height, width) = stored.spec, as_size(stored.spec["image_size"])
    family = spec["fn"].partition(":")[2]
    text = (
        f"{args.out} holds a {family} with {pluralise(len(spec['classes']), 'class')}. "
        f"Images are brought to {width} x {height} by {spec['resize']['mode']}."
    )
    if stored.partial:
        text = (
            f"{args.out} holds the first layers of a network. Train from it with --init={args.out}."
        )
    return Outcome({"model": str(args.out), "partial": stored.partial, "spec": spec}, text)
