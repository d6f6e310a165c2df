"""The Slurm launcher, against a real Slurm."""

import subprocess

import pytest

from tests.experiments.slurm import until
from tests.experiments.world import AWKWARD, finish

pytestmark = pytest.mark.slow


def launch(world, *options, command=("detect", "train")):
    python = f"--python={world.root / 'bin' / 'python3'}"
    common = ["--time=1:00:00", "--gpus-per-node=2", "--cpus-per-gpu=1", python]
    return finish(world.spawn("launch_slurm.py", *common, *options, "--", *command))


def submit(world, *options, **command):
    """Returns the job's id."""
    status, output = launch(world, *options, **command)
    assert status == 0, output
    return output.split()[-1]


def output_of(world, job):
    return (world.repo / f"slurm-{job}.out").read_text("utf-8")


def has_saved(world):
    return all((world.root / f"saved-{rank}").exists() for rank in (0, 1))


def start_slow_job(world, *options):
    world.plan(["slow-to-save"] * 2, [0, 0])
    job = submit(world, *options)
    until(lambda: world.starts(0) and world.starts(1))
    return job


@pytest.mark.parametrize("program", ["detect", "experiments/my sweep.py"])
def test_each_gpu_gets_a_task_with_the_exact_arguments(world, slurm, program):
    world.plan([0, 0])
    job = submit(world, "--sbatch-flag=--comment=a b", command=[program, *AWKWARD])

    assert slurm.outcome(job) == ("COMPLETED", 0, 0) and slurm.field(job, "Comment") == "a b"
    for rank in (0, 1):
        [start] = world.starts(rank)
        assert (start["arguments"], start["distributed"]) == (AWKWARD, "slurm")


def test_the_job_saves_before_its_time_limit(world, slurm):
    job = start_slow_job(world, "--time=3:00", "--grace=170")
    assert slurm.outcome(job) == ("COMPLETED", 0, 1) and has_saved(world)


@pytest.mark.parametrize("partition", ["usual", "gentle"])  # The second has a grace time.
def test_a_preempted_job_saves_and_comes_back(world, slurm, partition):
    job = start_slow_job(world, f"--sbatch-flag=--partition={partition}")
    slurm("sbatch", "--partition=urgent", "--ntasks=2", "--output=/dev/null", "--wrap=true")
    assert slurm.outcome(job) == ("COMPLETED", 0, 1) and has_saved(world)


def test_a_cancelled_job_saves_and_stays_cancelled(world, slurm):
    slurm("scancel", job := start_slow_job(world))
    assert slurm.outcome(job)[::2] == ("CANCELLED", 0) and has_saved(world)


def test_a_job_whose_srun_is_signalled_too_comes_back(world, slurm):
    """srun then kills the tasks."""
    slurm("scancel", "--full", "--signal=TERM", job := start_slow_job(world))
    assert slurm.outcome(job) == ("COMPLETED", 0, 1)


def test_restarts_are_capped(world, slurm):
    world.plan(["killed", 134], [75, 75])
    job = submit(world, "--retries=1")
    assert slurm.outcome(job) == ("FAILED", 75, 1)
    assert "Giving up after 1 restarts" in output_of(world, job)


@pytest.mark.parametrize("status", [1, 2, 130])
def test_a_failure_is_final_though_its_peer_aborts(world, slurm, status):
    world.plan([status, 134], [0, 0])
    assert slurm.outcome(submit(world)) == ("FAILED", status, 0)
    assert not list(world.repo.glob("slurm-*.failure"))


def test_a_dry_run_runs_nothing_and_prints_what_a_shell_can_run(world, slurm):
    world.plan([0, 0])
    status, output = launch(world, "--dry-run", command=["detect", *AWKWARD])
    assert (status, slurm("squeue", "--noheader")) == (0, "")

    shell = [*slurm.enter, "bash", "-c", output]
    job = subprocess.check_output(shell, cwd=world.repo, env=world.environment).split()[-1]
    slurm.outcome(job.decode())
    assert world.starts(0)[0]["arguments"] == AWKWARD


@pytest.mark.parametrize(
    ("command", "message"), [(["train"], "say what to run"), (["typo.py"], "no script typo.py")]
)
def test_a_mistake_is_refused_before_submission(world, command, message):
    status, output = launch(world, command=command)
    assert status == 2 and message in output
