"""The folder that every TPU worker receives: the working tree, the job and the agent."""

import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
AGENT = "tpu_worker.py"
PINS = "requirements.txt"


def working_tree() -> list[Path]:
    """Lists the files that git tracks or would add, relative to the repository's root."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    paths = {Path(os.fsdecode(name)) for name in names.split(b"\0") if name}
    return sorted(path for path in paths if os.path.lexists(ROOT / path))


def pack(
    folder: Path, files: Sequence[Path], command: Sequence[str], *, grace: int, pins: Path
) -> None:
    """Fills `folder`. The command is sent as JSON, so that no shell ever reads it."""
    folder.mkdir()
    with tarfile.open(folder / "tree.tar", "w") as archive:
        for path in files:
            archive.add(ROOT / path, path.as_posix(), recursive=False)
    job = {"command": command, "grace": grace}
    (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
    shutil.copy(Path(__file__).with_name(AGENT), folder)
    if pins.exists():
        shutil.copy(pins, folder / PINS)
