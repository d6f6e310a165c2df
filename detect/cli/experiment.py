"""The command line of an experiment, which is a script that lists variants and calls `main`."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from detect import sweeps
from detect.assemble.overrides import from_command_line
from detect.cli import Outcome, execute, process
from detect.cli.arguments import DATA, split_overrides
from detect.errors import UserError, suggest
from detect.sweeps import Row, Variant

SIZES = ("full", "cpu", "quick")


def main(
    description: str,
    variants: Callable[[argparse.Namespace], Sequence[Variant]],
    *,
    seeds: Sequence[int] = (0, 1, 2),
    sizes: Sequence[str] = SIZES,
    options: Mapping[str, tuple[str, str]] = {},
    prepare: Callable[[argparse.Namespace], None] = lambda args: None,
    table: Callable[[Sequence[Row]], str] = sweeps.table,
) -> NoReturn:
    """Runs the sweep that the command line asks for, prints its table and exits.

    Args:
        description: For `--help`.
        variants: Lists them, given the arguments: `data`, `workdir` and `size` among others.
        seeds: The default ones. The size "quick" takes only the first.
        sizes: Those that `variants` knows. The first is the default.
        options: The script's own flags, each with its default and its help.
        prepare: One host calls it before the first run, for example to write data.
        table: What to print at the end.
    """
    parser = argparse.ArgumentParser(
        description=description,
        epilog="--config.KEY=VALUE changes a key in every variant.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--data", required=True, help=DATA)
    add("--workdir", required=True, metavar="DIR", help="for the runs; the same command resumes")
    add("--size", choices=sizes, default=sizes[0], help="default: %(default)s")
    add("--seeds", type=int, nargs="+", metavar="N", help=f"default: {' '.join(map(str, seeds))}")
    add("--only", nargs="+", metavar="NAME", help="these variants alone")
    add("--json", action="store_true", help="print every run's scores as JSON")
    for flag, (default, text) in options.items():
        add(flag, default=default, help=f"{text}; default: %(default)s")
    overrides, words = split_overrides()
    args = parser.parse_args(words)

    @process.tuned()
    def run() -> Outcome:
        rows = sweeps.sweep(
            _chosen(variants(args), args.only),
            workdir=args.workdir,
            seeds=args.seeds or (seeds[:1] if args.size == "quick" else seeds),
            overrides=from_command_line(overrides),
            prepare=lambda: prepare(args),
            data=args.data,
        )
        document = {
            variant.name: {seed: run.scores for seed, run in runs.items()}
            | {seed: {"diverged": message} for seed, message in diverged.items()}
            for variant, runs, diverged in rows
        }
        return Outcome(document, table(rows))

    sys.exit(execute(run, as_json=args.json))


def _chosen(variants: Sequence[Variant], only: Sequence[str] | None) -> list[Variant]:
    names = [variant.name for variant in variants]
    for name in only or ():
        if name not in names:
            raise UserError(f"There is no variant {name!r}. {suggest(name, names)}")
    return [variant for variant in variants if variant.name in (only or names)]
