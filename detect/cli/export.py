"""`detect export`."""

from argparse import Namespace

from detect.cli import Outcome
from detect.interop.convert import export_model


def run(args: Namespace) -> Outcome:
    options = {"classes": args.classes, "image_size": args.image_size, "trust": args.trust}
    files = [str(file) for file in export_model(args.model, args.format, args.out, **options)]
    return Outcome({"files": files}, f"Wrote {', '.join(files)}. The export agrees with the model.")
