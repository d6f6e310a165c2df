"""The Slurm launcher, against programs that run its batch script here."""

import subprocess

import pytest

from tests.experiments.world import AWKWARD, finish


def submit(world, *options, command=("detect", "train")):
    python = f"--python={world.root / 'bin' / 'python3'}"
    common = ["--time=1:00:00", "--gpus-per-node=2", python]
    return finish(world.spawn("launch_slurm.py", *common, *options, "--", *command))


def job_status(world):
    return int((world.root / "job-status").read_text(encoding="utf-8"))


@pytest.mark.parametrize("program", ["detect", "experiments/my sweep.py"])
def test_each_gpu_gets_a_task_with_the_exact_arguments(world, program):
    world.plan([0, 0])
    assert submit(world, "--sbatch-flag=--comment=a b", command=[program, *AWKWARD])[0] == 0

    assert job_status(world) == 0
    for rank in (0, 1):
        [start] = world.starts(rank)
        assert (start["arguments"], start["distributed"]) == (AWKWARD, "slurm")
    [flags] = world.calls("sbatch")
    assert {"--gres=gpu:2", "--signal=TERM@300", "--requeue", "--comment=a b"} <= set(flags)


def test_the_job_saves_at_the_time_limit_and_survives_a_dead_task(world):
    world.plan(["time-limit", "time-limit"], ["killed", 134], [0, 0])
    submit(world)
    assert (job_status(world), len(world.starts(0))) == (0, 3)
    assert (world.root / "saved-0").exists() and (world.root / "saved-1").exists()


@pytest.mark.parametrize("requeued_by_slurm", [False, True])
def test_restarts_are_capped(world, requeued_by_slurm):
    world.plan([75, 75])
    if requeued_by_slurm:
        world.fault("evicted")
    _, output = submit(world, "--retries=1")
    assert (job_status(world), len(world.starts(0))) == (75, 2)
    assert len(world.calls("scontrol")) == (0 if requeued_by_slurm else 1)
    assert "Giving up after 1 restarts" in output


@pytest.mark.parametrize("status", [1, 2, 130])
def test_a_failure_is_final_though_its_peer_aborts(world, status):
    world.plan([status, 134], [0, 0])
    submit(world)
    assert (job_status(world), len(world.starts(0))) == (status, 1)
    assert not list(world.repo.glob("slurm-*"))


def test_a_cancelled_job_stays_cancelled(world):
    world.plan([75, 75], [0, 0])
    world.fault("cancelled")
    submit(world)
    assert (job_status(world), world.calls("scontrol")) == (75, [])


def test_a_dry_run_runs_nothing_and_prints_what_a_shell_can_run(world):
    world.plan([0, 0])
    status, output = submit(world, "--dry-run", command=["detect", *AWKWARD])
    assert (status, world.calls("sbatch")) == (0, [])

    subprocess.run(["bash", "-c", output], cwd=world.repo, env=world.environment, check=True)
    assert world.starts(0)[0]["arguments"] == AWKWARD


@pytest.mark.parametrize(
    ("command", "message"), [(["train"], "say what to run"), (["typo.py"], "no script typo.py")]
)
def test_a_mistake_is_refused_before_submission(world, command, message):
    status, output = submit(world, command=command)
    assert (status, world.calls("sbatch")) == (2, [])
    assert message in output
