"""`detect report`."""

from argparse import Namespace

from detect import reporting
from detect.cli import Outcome


def run(args: Namespace) -> Outcome:
    path = reporting.write(args.runs, args.out)
    return Outcome({"report": str(path)}, f"The page is {path}.")
