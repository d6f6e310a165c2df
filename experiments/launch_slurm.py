"""Submits a `detect` command or an experiment script to Slurm, with one task for each GPU."""

import argparse
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import launching

TASK = Path(__file__).resolve().with_name("slurm_task.py")

BATCH_SCRIPT = """\
#!/bin/bash
restarts=${{SLURM_RESTART_COUNT:-0}}
give_up() {{
  echo "Giving up after {retries} restarts. Submit the same command to resume." >&2
  exit {stopped}
}}
# Slurm requeues a job by itself after preemption or the loss of a node.
((restarts <= {retries})) || give_up

# Stay while the tasks save.
trap : TERM

export DETECT_DISTRIBUTED=slurm PYTHONUNBUFFERED=1
failure_file=$PWD/slurm-$SLURM_JOB_ID.failure
{srun} "$failure_file" {command}
status=$?
if [[ -s $failure_file ]]; then
  read -r status < "$failure_file"
  rm "$failure_file"
fi

# A job that Slurm is ending or requeuing is no longer running. Do not undo an scancel.
state=$(squeue --noheader --job="$SLURM_JOB_ID" --format=%T)
if [[ $state == RUNNING && $status =~ ^({restartable})$ ]]; then
  ((restarts < {retries})) || give_up
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
"""


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = launching.common_parser(__doc__)
    add = parser.add_argument
    add("--time", required=True, help="the time limit of each start, in sbatch's format: 12:00:00")
    add("--nodes", type=launching.count, default=1, help="nodes (%(default)s)")
    add("--gpus-per-node", type=launching.count, default=1, help="GPUs on each (%(default)s)")
    add("--cpus-per-gpu", type=launching.count, default=8, help="CPUs for each GPU (%(default)s)")
    add("--python", default=sys.executable, help="a Python that has detect installed (this one)")
    add("--sbatch-flag", action="append", default=[], help="as in --sbatch-flag=--partition=gpu")
    args = launching.parse(parser, argv)
    if args.command[0] != "-m" and not Path(args.command[0]).is_file():
        parser.error(f"there is no script {args.command[0]}")
    if not args.dry_run and not shutil.which("sbatch"):
        parser.error("sbatch is not on the PATH; run this on the cluster's login node")
    return args


def sbatch_command(args: argparse.Namespace) -> list[str]:
    """Returns the sbatch command, which reads the batch script from standard input."""
    return [
        "sbatch",
        "--job-name=detect",
        f"--nodes={args.nodes}",
        f"--ntasks-per-node={args.gpus_per_node}",
        # JAX takes the GPU numbered as the task, so each task must see all of its node's.
        f"--gres=gpu:{args.gpus_per_node}",
        f"--cpus-per-task={args.cpus_per_gpu}",
        f"--time={args.time}",
        f"--signal=TERM@{args.grace}",
        "--requeue",
        "--open-mode=append",
        *args.sbatch_flag,
    ]


def batch_script(args: argparse.Namespace) -> str:
    """Returns the script that starts the tasks, and requeues the job if they stop early."""
    srun = [
        "srun",
        "--export=ALL",
        f"--cpus-per-task={args.cpus_per_gpu}",  # Not every Slurm inherits this from sbatch.
        # When one task ends, the others get time to finish saving, but not to hang.
        "--kill-on-bad-exit=0",
        f"--wait={args.grace}",
        args.python,
        str(TASK),
    ]
    return BATCH_SCRIPT.format(
        srun=shlex.join(srun),
        command=shlex.join([args.python, *args.command]),
        retries=args.retries,
        stopped=launching.STOPPED,
        restartable="|".join(map(str, launching.RESTARTABLE)),
    )


def main(argv: Sequence[str]) -> int:
    args = parse(argv)
    command, script = sbatch_command(args), batch_script(args)
    if args.dry_run:
        end = "END_OF_JOB"
        while end in script:
            end += "_"
        print(f"{shlex.join(command)} <<'{end}'\n{script}{end}")
        return 0
    return subprocess.run(command, input=script, encoding="utf-8", check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
