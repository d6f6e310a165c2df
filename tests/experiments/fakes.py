"""Local stand-ins for gcloud and uv: `fakes.py PROGRAM ARGUMENT ...`.

All state is in the folder that FAKE_WORLD names, where an empty file switches a fault on.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

WORLD = Path(os.environ["FAKE_WORLD"])
NODE = WORLD / "node.json"
DISKS = WORLD / "disks"
WORKERS = 2


def happens_once(fault):
    try:
        (WORLD / fault).unlink()
    except FileNotFoundError:
        return False
    return True


def gcloud(words, flags):
    if "autocheckpoint-enabled" in flags and words.pop(0) != "alpha":
        sys.exit(2)
    assert words[:3] == ["compute", "tpus", "tpu-vm"] and flags["zone"] == "moon-1"
    verb, *words = words[3:]
    if (verb == "list" and happens_once("offline")) or (WORLD / f"broken-{verb}").exists():
        sys.exit(f"Could not {verb}.")
    node = json.loads(NODE.read_text(encoding="utf-8")) if NODE.exists() else None
    if node and (WORLD / "preempted").exists():
        node["state"] = "PREEMPTED"
    if verb == "list":
        neighbour = {"name": "projects/p/locations/moon-1/nodes/other-pod", "state": "READY"}
        print(json.dumps([neighbour, node] if node else [neighbour]))
    elif verb == "create":
        if node or happens_once("no-capacity") or (WORLD / "shortage").exists():
            sys.exit("Could not create.")
        name, labels = f"projects/p/locations/moon-1/nodes/{words[0]}", [flags["labels"].split("=")]
        node = {"name": name, "state": "READY", "labels": dict(labels)}
        NODE.write_text(json.dumps(node), encoding="utf-8")
    elif verb == "delete":
        NODE.unlink()
        happens_once("preempted")
        shutil.rmtree(DISKS, ignore_errors=True)
    elif not node or node["state"] != "READY" or (WORLD / "offline").exists():
        sys.exit("The TPU is out of reach.")
    else:
        for worker in range(WORKERS) if flags["worker"] == "all" else [int(flags["worker"])]:
            home = DISKS / str(worker)
            home.mkdir(parents=True, exist_ok=True)
            for _ in range(2 if (WORLD / "repeat").exists() else 1):
                ssh(home, flags["command"]) if verb == "ssh" else scp(home, *words, flags)


def ssh(home, command):
    """Like the real one, this returns only when nothing holds the command's output open."""
    environment = os.environ | {"HOME": str(home), "FAKE_RANK": home.name}
    done = subprocess.run(["bash", "-c", command], cwd=home, env=environment, capture_output=True)
    os.write(1, done.stdout)
    os.write(2, done.stderr)
    if done.returncode:
        sys.exit(done.returncode)


def scp(home, source, target, flags):
    source, target = (home / p[4:] if p.startswith("pod:") else Path(p) for p in (source, target))
    if source.is_dir():
        assert "recurse" in flags
        shutil.copytree(source, target / source.name, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def uv(words, flags):
    """Every resolution finds a newer jax, unless its output file already names one."""
    if words[0] == "venv":
        Path(words[1], "bin").mkdir(parents=True)
        Path(words[1], "bin", "python").symlink_to(WORLD / "bin" / "python3")
    elif words[1] == "compile":
        if not (pins := Path(flags["output-file"])).exists():
            pins.write_text(f"jax=={os.getpid()}", encoding="utf-8")
    elif (WORLD / "broken-install").exists():
        sys.exit("No wheel fits.")
    else:
        shutil.copy(flags["requirement"], "installed.txt")


if __name__ == "__main__":
    program, *arguments = sys.argv[1:]
    with (WORLD / "calls.jsonl").open("a", encoding="utf-8") as calls:
        calls.write(json.dumps([program, *arguments]) + "\n")
    words = [word for word in arguments if not word.startswith("--")]
    flags = dict(word[2:].partition("=")[::2] for word in arguments if word.startswith("--"))
    globals()[program](words, flags)
