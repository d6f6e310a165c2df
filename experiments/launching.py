"""What both launchers share: their common options, and the meaning of exit statuses."""

import argparse
from collections.abc import Collection, Sequence

FAILED = 1
USER_ERROR = 2
STOPPED = 75
INTERRUPTED = 130
# Saved on SIGTERM; aborted when a peer died; killed by SIGKILL; by SIGTERM, with nothing to save.
RESTARTABLE = (STOPPED, 134, 137, 143)


def combined_status(statuses: Collection[int]) -> int:
    """Returns one status for all processes. A failure outranks the aborts it causes in peers."""
    if USER_ERROR in statuses:
        return USER_ERROR
    return max(statuses, key=lambda status: (status not in (0, *RESTARTABLE), status))


def count(text: str) -> int:
    """Parses a non-negative integer."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a non-negative integer")
    return int(text)


def common_parser(description: str) -> argparse.ArgumentParser:
    """Returns a parser with the options that every launcher has."""
    parser = argparse.ArgumentParser(
        description=description,
        usage="%(prog)s OPTION ... -- (detect | SCRIPT.py) [ARGUMENT ...]",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--retries",
        type=count,
        default=10,
        help="the most restarts; on a TPU, in a row without progress (%(default)s)",
    )
    add("--grace", type=count, default=300, help="seconds for saving after SIGTERM (%(default)s)")
    add("--dry-run", action="store_true", help="print the commands and run none")
    return parser


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """Parses the options before `--`. What follows becomes `command`, as arguments for Python."""
    split = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse_args(argv[:split])
    match argv[split + 1 :]:
        case ["detect", *arguments]:
            args.command = ["-m", "detect", *arguments]
        case [script, *arguments] if script.endswith(".py"):
            args.command = [script, *arguments]
        case _:
            parser.error("say what to run: end with `-- detect ...` or `-- SCRIPT.py ...`")
    return args
