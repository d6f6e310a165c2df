"""A repository with the launchers in it, and a PATH on which no real gcloud is found."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
AWKWARD = [
    "--config.name=two words",
    'it\'s "quoted"',
    "$HOME $(echo no) `echo no` ${x} {y} %j *",
    "a\\b;c&d|e\nEND_OF_JOB\n",
    "",
    "--",
    "--dry-run",
    "größe",
]
FAKE_PIP = """\
import os, sys
target = next(word for word in sys.argv if word.startswith("--target="))[9:]
os.makedirs(target + "/bin")
os.symlink(os.environ["FAKE_WORLD"] + "/uv", target + "/bin/uv")
"""


class World:
    def __init__(self, root):
        self.root, self.repo = root, root / "repo's $HOME [1]"
        self.environment = {
            "PATH": str(root / "bin"),
            "HOME": str(root),
            "FAKE_WORLD": str(root),
            "PYTHONPATH": str(root / "modules"),
            "PYTHONUTF8": "1",
        }
        # With -S Python starts faster, and finds neither the real pip nor the real detect.
        python = [sys.executable, "-S"]
        self.program("bin/python3", *python)
        for name in ("bin/gcloud", "uv"):
            self.program(name, *python, str(HERE / "fakes.py"), Path(name).name)
        self.link("bash", "git", "rm", "tar")
        self.enter = []  # Comes before a launcher's command.
        write(root / "modules" / "pip.py", FAKE_PIP)

        shutil.copytree(HERE.parents[1] / "experiments", self.repo / "experiments")
        job = (HERE / "job.py").read_text(encoding="utf-8")
        write(self.repo / "detect" / "__main__.py", job)
        write(self.repo / "experiments" / "my sweep.py", job)
        write(self.repo / ".gitignore", "__pycache__/\n/runs/\n")
        self.git("init")

    def link(self, *names):
        for name in names:
            (self.root / "bin" / name).symlink_to(shutil.which(name))

    def program(self, name, *command):
        write(self.root / name, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (self.root / name).chmod(0o755)

    def run_for_real(self, address):
        """Gives jobs the real `detect`, as two hosts of two devices that meet at this address."""
        self.environment |= {key: x for key, x in os.environ.items() if key[:3] in ("JAX", "XLA")}
        self.environment["JAX_NUM_CPU_DEVICES"] = "2"
        self.environment["PYTHONPATH"] += f"{os.pathsep}{HERE.parents[1]}"
        # In the place of the launcher's own value, which would look for a real cluster.
        place = (
            f"DETECT_DISTRIBUTED=${{DETECT_DISTRIBUTED:+{address}/${{SLURM_PROCID:-$FAKE_RANK}}/2}}"
        )
        script = f'#!/bin/sh\nexport {place}\nexec {shlex.quote(sys.executable)} "$@"\n'
        write(self.root / "bin" / "python3", script)

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.repo, env=self.environment, check=True)

    def plan(self, *starts):
        """What ranks 0 and 1 do at each start; the last pair repeats."""
        write(self.root / "plan.json", json.dumps(starts))

    def fault(self, name):
        (self.root / name).touch()

    def spawn(self, launcher, *arguments):
        return subprocess.Popen(
            [*self.enter, sys.executable, "-S", f"experiments/{launcher}", *arguments],
            cwd=self.repo,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def starts(self, rank):
        return read_lines(self.root / f"starts-{rank}.jsonl")

    def calls(self, program):
        return [call[1:] for call in read_lines(self.root / "calls.jsonl") if call[0] == program]


def finish(process, patience=60):
    """A launcher's status and output."""
    try:
        output, _ = process.communicate(timeout=patience)
    finally:
        process.kill()
    return process.returncode, output


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
