"""`detect replay`."""

import traceback
from argparse import Namespace
from pathlib import Path

import detect
from detect.cli import Outcome, process
from detect.training.replay import replay_run
from detect.training.sources import is_own_file
from detect.training.workdir import RunDirectory

FOUND = 1


def run(args: Namespace) -> Outcome:
    with process.tuned():
        fault, origin = replay_run(RunDirectory(args.run), args.trust)
    if fault is None:
        return Outcome({"fault": None}, "Every step from the latest checkpoint on is finite.")
    if origin is None:
        text = f"{fault} No operation made that value: look at the step's data and constants."
        return Outcome({"fault": str(fault)}, text, FOUND)
    ours = [x for x in origin.frames if Path(x.filename).is_relative_to(detect.__path__[0])]
    # The frames before the step's own are those of whatever called this command.
    inner = origin.frames[origin.frames.index(ours[0]) :]
    shown = [x for x in inner if is_own_file(x.filename)] or ours[-3:]
    operation = origin.operation + (", in the last line's gradient" if origin.in_gradient else "")
    lines = "".join(traceback.format_list(shown)).rstrip()
    document = {"fault": str(fault), "file": shown[-1].filename, "line": shown[-1].lineno}
    return Outcome(
        document, f"{fault}\nIt began as {origin.kind} from {operation}:\n{lines}", FOUND
    )
