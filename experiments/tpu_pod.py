"""One Cloud TPU, through gcloud."""

import json
import logging
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

LABEL = "detect-launch"
AUTOCHECKPOINT = "--autocheckpoint-enabled"
"""Without it, maintenance begins with no SIGTERM."""
RUNTIMES = {
    "v2": "tpu-ubuntu2204-base",
    "v3": "tpu-ubuntu2204-base",
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}

log = logging.getLogger(__name__)


class GcloudError(Exception):
    """gcloud failed, or the command that it ran on a worker did."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Node(NamedTuple):
    """The state of a TPU, as the cloud reports it."""

    state: str
    ours: bool  # Whether this launch created it.


@dataclass(frozen=True)
class Pod:
    """A TPU's name and location. One that this launch creates carries `token` as a label."""

    name: str
    zone: str
    project: str | None
    token: str
    dry_run: bool = False

    def find(self) -> Node | None:
        """Returns the TPU or None. Unlike `describe`, `list` tells a missing TPU from a failure."""
        for node in json.loads(self._run("list", "--format=json") or "[]"):
            if node["name"].rpartition("/")[2] == self.name:
                ours = node.get("labels", {}).get(LABEL) == self.token
                return Node(node.get("state", "STATE_UNSPECIFIED"), ours)
        return None

    def is_ready(self) -> bool:
        node = self.find()
        return node is not None and node.state == "READY"

    def create(self, flags: Sequence[str]) -> None:
        """Creates the TPU, with gcloud's alpha commands if a flag needs those."""
        self._run("create", self.name, *flags, f"--labels={LABEL}={self.token}")

    def delete(self) -> None:
        """Deletes the TPU if this launch created it."""
        if self.dry_run or ((node := self.find()) and node.ours):
            log.info("Deleting %s.", self.name)
            self._run("delete", self.name)

    def how_to_delete(self) -> str:
        return shlex.join(self._command("delete", self.name))

    def upload(self, local: str, remote: str = "") -> None:
        """Copies a file or folder into `remote`, under the home folder of every worker."""
        self._run("scp", local, f"{self.name}:{remote}", "--recurse", "--worker=all")

    def download(self, remote: str, local: str) -> None:
        """Copies a file from the first worker."""
        self._run("scp", f"{self.name}:{remote}", local, "--worker=0")

    def ssh(self, *command: str, worker: str = "all") -> str:
        """Returns the output of `command`, which gcloud runs again if a connection drops."""
        return self._run("ssh", self.name, f"--worker={worker}", f"--command={shlex.join(command)}")

    def _command(self, *arguments: str) -> list[str]:
        place = [f"--zone={self.zone}", *([f"--project={self.project}"] if self.project else [])]
        track = ["alpha"] if AUTOCHECKPOINT in arguments else []
        return ["gcloud", *track, "compute", "tpus", "tpu-vm", *arguments, *place, "--quiet"]

    def _run(self, *arguments: str) -> str:
        command = self._command(*arguments)
        if self.dry_run:
            print(shlex.join(command), flush=True)
            return ""
        done = subprocess.run(
            [shutil.which("gcloud") or "gcloud", *command[1:]],  # On Windows it is gcloud.cmd.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise GcloudError(f"{shlex.join(command)} failed:\n{done.stderr}", done.returncode)
        return done.stdout
