"""The TPU launcher's agent on each worker: `python3 tpu_worker.py ACTION [ATTEMPT]`.

It runs on the image's Python 3.10, in a folder with tree.tar, job.json and requirements.txt.
Every action is safe to repeat, since gcloud runs a command again when its connection drops.
"""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

HERE = Path(__file__).resolve().parent
TREE = HERE / "tree"
PINS = HERE / "requirements.txt"
PYTHON = HERE / "venv" / "bin" / "python"
UV = HERE / "uv" / "bin" / "uv"
UV_VERSION = "0.14.0"  # A release of uv also fixes the build of Python that it fetches.
HOST_LOCK = Path.home() / ".detect-launch.lock"
USER_ERROR, KILLED = 2, 137


def pin() -> None:
    """Resolves the dependencies, keeping the versions that requirements.txt already has."""
    uv("pip", "compile", "setup.cfg", "--extra=tpu", f"--python={PYTHON}", f"--output-file={PINS}")


def install() -> None:
    """Installs the tree and the pinned versions, and nothing else."""
    uv("pip", "install", f"--python={PYTHON}", "--no-deps", f"--requirement={PINS}", "--editable=.")


def uv(*arguments: str) -> None:
    """Runs uv in the tree, having first unpacked it and fetched uv and Python 3.14."""
    with (HERE / "setup.lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not PYTHON.exists():
            TREE.mkdir(exist_ok=True)
            call("tar", "-xf", HERE / "tree.tar")
            target = f"--target={HERE / 'uv'}"
            call(sys.executable, "-m", "pip", "install", "--upgrade", target, f"uv=={UV_VERSION}")
            call(UV, "venv", "--quiet", "--allow-existing", "--python=3.14", HERE / "venv")
        call(UV, "--quiet", *arguments)


def call(*command: str | Path) -> None:
    if subprocess.run(command, cwd=TREE, check=False).returncode:
        sys.exit(f"{socket.gethostname()}: {' '.join(map(str, command))} failed.")


def start(attempt: Path) -> None:
    """Starts the job, detached from ssh and holding the host's lock, once for each attempt."""
    try:
        attempt.mkdir()
    except FileExistsError:
        return
    with HOST_LOCK.open("wb") as lock, (attempt / "log").open("wb", buffering=0) as output:
        if not acquire(lock):
            output.write(b"Another launch is running on this host. Stop it, or use another TPU.\n")
            write_atomic(attempt / "status", USER_ERROR)
        elif os.fork() == 0:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            write_atomic(attempt / "status", supervise(attempt))


def supervise(attempt: Path) -> int:
    """Runs the job until it ends or is told to stop, and returns its status as a shell would."""
    job = json.loads((HERE / "job.json").read_text(encoding="utf-8"))
    signal.signal(signal.SIGTERM, lambda *_: None)  # Outlive a shutdown's signal, to report it.
    environment = os.environ | {"DETECT_DISTRIBUTED": "auto", "PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(
        [PYTHON, *job["command"]], cwd=TREE, env=environment, start_new_session=True
    )
    while process.returncode is None and not (attempt / "stop").exists():
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(job["grace"])
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # A child left behind could keep the chips.
    code = process.wait()
    return code if code >= 0 else 128 - code


def stop(attempt: Path) -> None:
    """Asks the supervisor to send SIGTERM, and SIGKILL if the job outlasts the grace period."""
    attempt.mkdir(exist_ok=True)
    (attempt / "stop").touch()


def status(attempt: Path) -> None:
    """Prints `status=running` or the exit status. A job lost to a reboot counts as killed."""
    with HOST_LOCK.open("wb") as lock:
        state = str(KILLED) if acquire(lock) else "running"
    with suppress(FileNotFoundError):  # Read last, because it is written before the lock is freed.
        state = (attempt / "status").read_text(encoding="utf-8")
    print(f"status={state}")


def log(attempt: Path) -> None:
    """Prints what the job has written since the last call, each line after the host's name."""
    shown = attempt / "shown"
    with suppress(FileNotFoundError), (attempt / "log").open("rb") as output:
        output.seek(int(shown.read_text(encoding="utf-8")) if shown.exists() else 0)
        host = socket.gethostname().encode()
        for line in output:
            os.write(1, b"%s: %s\n" % (host, line.rstrip()))
        write_atomic(shown, output.tell())


def acquire(lock: IO[bytes]) -> bool:
    """Whether the lock was free. It is held until every process has closed the file, or died."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def write_atomic(path: Path, number: int) -> None:
    """Writes a number so that no reader sees a part of it."""
    partial = path.with_suffix(".partial")
    partial.write_text(str(number), encoding="utf-8")
    partial.replace(path)


if __name__ == "__main__":
    actions = {action.__name__: action for action in (pin, install, start, stop, status, log)}
    actions[sys.argv[1]](*(HERE / f"attempt-{number}" for number in sys.argv[2:]))
