"""`detect report`."""

from argparse import Namespace

from detect.cli import Outcome
from detect.training.report import write_report


def run(args: Namespace) -> Outcome:
    path = write_report(args.runs, args.out)
    return Outcome({"report": str(path)}, f"The page is {path}.")
