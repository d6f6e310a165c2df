"""The `detect` command. Each subcommand is a module, imported only when it runs."""

import json
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from detect.cli import process
from detect.cli.arguments import parse
from detect.errors import Stopped, Unavailable, UserError

USER_ERROR = 2
TRY_AGAIN = 75
INTERRUPTED = 130
HOST_LOST = 134
"""Also the status with which JAX itself aborts when a peer has died."""
LOST_CONTACT = "Gloo|NCCL|UNAVAILABLE|DEADLINE_EXCEEDED"


class Outcome(NamedTuple):
    """What a subcommand's `run(args)` returns."""

    document: Any  # Printed with --json.
    text: str  # Printed without.
    status: int = 0


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Results go to stdout, and all else to stderr."""
    args = parse(argv)
    module = f"detect.cli.{args.module}"
    return execute(lambda: process.import_quickly(module).run(args), as_json=args.json)


def execute(command: Callable[[], Outcome], *, as_json: bool) -> int:
    """Prints a command's outcome or its failure, and returns its exit status."""
    try:
        with process.command_line():
            outcome = command()
            process.print_result(json.dumps(outcome.document) if as_json else outcome.text)
    except (UserError, OSError) as error:
        return _fail(re.sub(r"^\[Errno \w+\] ", "", str(error)), USER_ERROR)
    except Unavailable as error:
        return _fail(str(error), TRY_AGAIN)
    except Stopped as stop:
        return int(stop.code or 0)
    except Exception as error:
        if not _in_a_cluster():
            raise
        if not re.search(LOST_CONTACT, str(error)):
            return _fail(traceback.format_exc(), 1)
        lost = f"lost contact with another host ({error!s:.300})."
        return _fail(f"{lost} The same command resumes the run.", HOST_LOST)
    except KeyboardInterrupt:
        return _fail("interrupted.", INTERRUPTED)
    return outcome.status


def _in_a_cluster() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _fail(message: str, status: int) -> int:
    print(f"detect: {message}", file=sys.stderr, flush=True)
    if _in_a_cluster():
        # An ordinary exit waits minutes for hosts that may be waiting for this one in a step. The
        # pause lets those that share the error say so before they lose the coordinator.
        time.sleep(2)
        os._exit(status)
    return status
