"""The TPU launcher, against a gcloud whose two workers are folders."""

import json
import re
import shlex
import signal
import time

import pytest

from tests.experiments.world import AWKWARD, finish, write

pytestmark = pytest.mark.slow

CREATE = "--type=v6e-8"
HOW_TO_DELETE = "gcloud compute tpus tpu-vm delete pod --zone=moon-1"


def spawn(world, *options, command=("detect", "train", "--workdir=gs://bucket/a")):
    common = ["--name=pod", "--zone=moon-1", "--poll=0"]
    return world.spawn("launch_tpu.py", *common, *options, "--", *command)


def launch(world, *options, **command):
    return finish(spawn(world, *options, **command))


def lifecycle(world):
    return [word for call in world.calls("gcloud") for word in call if word in ("create", "delete")]


def existing_pod(world):
    labels = {"detect-launch": "another"}
    node = {"name": "projects/p/locations/moon-1/nodes/pod", "state": "READY", "labels": labels}
    write(world.root / "node.json", json.dumps(node))


def test_each_worker_runs_the_working_tree_once_though_ssh_repeats_itself(world):
    for name in ("edited.txt", "removed.txt"):
        write(world.repo / name, "old")
    world.git("add", ".")
    (world.repo / "removed.txt").unlink()
    for name in ("edited.txt", "it's new.txt", "runs/ignored.txt"):
        write(world.repo / name, "new")
    write(world.repo / "runs" / "tpu-requirements.txt", "jax==earlier")
    world.plan([0, 0])
    world.fault("repeat")

    status, output = launch(world, CREATE, command=["experiments/my sweep.py", *AWKWARD])

    assert (status, lifecycle(world)) == (0, ["create", "delete"])
    files = {"edited.txt": "new", "it's new.txt": "new", "installed.txt": "jax==earlier"}
    for rank in (0, 1):
        assert world.starts(rank) == [{"arguments": AWKWARD, "distributed": "auto", "files": files}]
        assert output.count(f"Start 0 of rank {rank}.") == 1


def test_a_preempted_pod_is_rebuilt_with_the_same_versions(world):
    world.plan(["preempted", 134], [0, 0])
    status, _ = launch(world, CREATE, "--spot")

    assert (status, lifecycle(world)) == (0, ["create", "delete", "create", "delete"])
    pins = (world.repo / "runs" / "tpu-requirements.txt").read_text(encoding="utf-8")
    starts = world.starts(0) + world.starts(1)
    assert len(world.starts(0)) == 2
    assert {start["files"]["installed.txt"] for start in starts} == {pins}


def test_restarts_on_a_healthy_pod_and_failed_creations_share_the_cap(world):
    world.plan(["killed", 134], [75, 75])
    world.fault("no-capacity")
    status, output = launch(world, CREATE, "--retries=2")

    assert (status, lifecycle(world)) == (75, ["create", "create", "delete"])
    assert len(world.starts(0)) == 2
    assert "Giving up after 2 restarts" in output


@pytest.mark.parametrize(("action", "status"), [("progress", 0), ("same-step", 75)])
def test_progress_starts_the_count_again(world, action, status):
    world.plan(*[[action] * 2] * 3, [0, 0])
    assert launch(world, CREATE, "--retries=1")[0] == status


def test_the_wait_for_a_machine_grows(world):
    world.fault("shortage")
    status, output = launch(world, CREATE, "--retries=4", "--poll=0.01")
    assert (status, re.findall(r"in ([\d.]+) s", output)) == (75, ["0.01", "0.02", "0.04", "0.08"])


def test_a_mistake_on_one_worker_ends_the_other_and_is_final(world):
    world.plan([2, "hang"], [0, 0])
    status, output = launch(world, CREATE, "--grace=0")
    assert (status, lifecycle(world), len(world.starts(0))) == (2, ["create", "delete"], 1)
    assert "Nothing stopped this job" not in output


def test_an_outage_at_the_launcher_costs_nothing_and_a_failed_deletion_is_said(world):
    world.plan(["offline", 0])
    world.fault("broken-delete")
    status, output = launch(world, CREATE)

    assert (status, len(world.starts(0))) == (1, 1)
    assert "The cloud does not answer" in output and "ended with status 0" in output
    assert f"MAY STILL BE BILLED. Run: {HOW_TO_DELETE}" in output


@pytest.mark.parametrize("keep", [False, True])
def test_a_failed_installation_is_final(world, keep):
    world.fault("broken-install")
    status, output = launch(world, CREATE, *["--keep"] * keep)

    assert (status, lifecycle(world)) == (1, ["create"] if keep else ["create", "delete"])
    assert "No wheel fits" in output
    assert (f"billed until: {HOW_TO_DELETE}" in output) == keep


def test_a_pod_made_by_another_is_never_deleted(world):
    existing_pod(world)
    world.plan(["preempted", 134])
    status, output = launch(world, CREATE)

    assert (status, lifecycle(world)) == (2, [])
    assert "It is PREEMPTED" in output and f"billed until: {HOW_TO_DELETE}" in output


def test_a_running_launch_locks_out_another_and_saves_when_interrupted(world):
    world.plan(["wait", "wait"])
    first = spawn(world, CREATE, "--poll=0.5")
    try:
        while first.poll() is None and not (world.starts(0) and world.starts(1)):
            time.sleep(0.02)
        status, output = launch(world)
        assert (status, lifecycle(world), len(world.starts(0))) == (2, ["create"], 1)
        assert "Another launch is running" in output
    finally:
        first.send_signal(signal.SIGTERM)
        status, _ = finish(first)

    assert (status, lifecycle(world)) == (130, ["create", "delete"])
    assert (world.root / "saved-0").exists() and (world.root / "saved-1").exists()


def test_a_dry_run_prints_each_command_and_runs_none(world):
    status, output = launch(world, "--type=v5litepod-16", "--spot", "--project=p", "--dry-run")

    assert (status, world.calls("gcloud")) == (0, [])
    assert not (world.repo / "runs").exists()
    printed = [shlex.split(line) for line in re.findall("^gcloud .*", output, re.MULTILINE)]
    verbs = " ".join(command[command.index("tpu-vm") + 1] for command in printed)
    assert verbs == "list create scp ssh scp scp ssh ssh ssh ssh delete"
    assert {"--version=v2-alpha-tpuv5-lite", "--spot", "--project=p"} <= set(printed[1])
    assert printed[1][1] == "alpha" and "--autocheckpoint-enabled" in printed[1]


@pytest.mark.parametrize(
    ("options", "command", "message"),
    [
        ([CREATE], ["detect", "train", "--workdir=runs/a"], "must be a gs:// path"),
        ([CREATE], ["detect", "train", "--workdir", "runs/a"], "must be a gs:// path"),
        ([CREATE], ["experiments/yolo_path.py", "--workdir=runs/a"], "must be a gs:// path"),
        ([CREATE], ["runs/ignored.py"], "is not shipped"),
        (["--type=v9-8"], ["detect", "demo"], "give --runtime"),
        ([], ["detect", "demo"], "Give --type"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_created(world, options, command, message):
    write(world.repo / "runs" / "ignored.py", "")
    status, output = launch(world, *options, command=command)
    assert (status, lifecycle(world)) == (2, [])
    assert message in output
