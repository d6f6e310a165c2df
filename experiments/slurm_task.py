"""Runs one task of a Slurm job: `slurm_task.py FAILURE_FILE COMMAND ...`.

srun reports the highest status among its tasks, so the 134 of a failed task's peers would hide the
failure and have the job requeued. So a status that a restart cannot fix is written to a file.
"""

import signal
import subprocess
import sys
from pathlib import Path

from launching import RESTARTABLE


def main(failure_file: str, *command: str) -> int:
    task = subprocess.Popen(command)
    signal.signal(signal.SIGTERM, lambda *_: task.terminate())
    code = task.wait()
    status = code if code >= 0 else 128 - code
    if status not in (0, *RESTARTABLE):
        Path(failure_file).write_text(f"{status}\n", encoding="utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
