"""The `detect` command. Each subcommand is a module, imported only when it runs."""

import importlib
import io
import json
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from detect.cli.arguments import parse
from detect.errors import UserError

USER_ERROR = 2
INTERRUPTED = 130


class Outcome(NamedTuple):
    """What a subcommand's `run(args)` returns."""

    document: Any  # Printed with --json.
    text: str  # Printed without.
    status: int = 0


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Results go to stdout, and all else to stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack a class's letters.
    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        outcome = importlib.import_module(f"detect.cli.{args.module}").run(args)
    except (
        UserError,
        PermissionError,
        NotADirectoryError,
        FileExistsError,
        IsADirectoryError,
    ) as error:
        print(f"detect: {error}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt:
        print("detect: interrupted.", file=sys.stderr)
        return INTERRUPTED
    print(json.dumps(outcome.document) if args.json else outcome.text)
    return outcome.status
