"""Stands in for `detect`: records how it was started, then does what the test's plan says."""

import json
import os
import signal
import sys
import time
from pathlib import Path

world = Path(os.environ["FAKE_WORLD"])
rank = int(os.environ.get("SLURM_PROCID") or os.environ["FAKE_RANK"])
journal, peer = (world / f"starts-{number}.jsonl" for number in (rank, 1 - rank))


def starts(path):
    return len(path.read_bytes().splitlines()) if path.exists() else 0


def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(3 if action == "slow-to-save" else 0)
    (world / f"saved-{rank}").touch()
    sys.exit(75)


start = starts(journal)
plan = json.loads((world / "plan.json").read_text(encoding="utf-8"))
action = plan[min(start, len(plan) - 1)][rank]
signal.alarm(120)  # No job outlives a broken test for long.
signal.signal(signal.SIGTERM, signal.SIG_IGN if action == "hang" else save)
files = [path for path in Path().rglob("*.txt") if path.is_file()]
record = {
    "arguments": sys.argv[1:],
    "distributed": os.environ.get("DETECT_DISTRIBUTED"),
    "files": {path.as_posix(): path.read_text(encoding="utf-8") for path in files},
}
with journal.open("a", encoding="utf-8") as output:
    output.write(json.dumps(record) + "\n")
print(f"Start {start} of rank {rank}.")
while starts(peer) <= start:  # As in a cluster, nothing happens until all have joined.
    time.sleep(0.01)

match action:
    case int():
        sys.exit(action)
    case "preempted" | "offline":
        (world / action).touch()
        sys.exit(1 if action == "preempted" else 0)
    case "progress" | "same-step":
        print(f"step {start if action == 'progress' else 0} of 9: loss 1.5, 2.0 images/s")
        sys.exit(75)
    case "killed":
        os.kill(os.getpid(), signal.SIGKILL)
time.sleep(100)
sys.exit("Nothing stopped this job.")
