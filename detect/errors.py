"""Exceptions for work that ends early without a bug in this library."""

import difflib
from collections.abc import Iterable

MAX_CHOICES_LISTED = 40


class UserError(ValueError):
    """A mistake in a file, a config or an argument. The message names the cause and the fix.

    The command line prints it without a traceback and exits with status 2.
    """


class Damaged(UserError):
    """A file of a run or a model is not as it was written."""


class Diverged(UserError):
    """Training has stopped, because its steps are no longer finite."""


class Unavailable(Exception):
    """A bucket has been down for too long. The command line exits with status 75 (try again)."""


class Stopped(SystemExit):
    """Training was told to stop, and has saved its state. The same call resumes it.

    Uncaught, it ends the program with status 130 after Ctrl-C, and 75 (try again) after SIGTERM.
    """

    def __init__(self, step: int, interrupted: bool) -> None:
        super().__init__(130 if interrupted else 75)
        self.step = step


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the choice nearest to a misspelt word, or else lists them."""
    choices = sorted(choices)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]}?"
    if len(choices) > MAX_CHOICES_LISTED:
        choices = [*choices[:MAX_CHOICES_LISTED], "..."]
    return f"Choose from: {', '.join(choices)}."
