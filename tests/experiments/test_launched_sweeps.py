"""A real sweep under each launcher, on two hosts of two devices over the loopback address."""

import json
import os

import pytest

from detect import sweeps
from tests.cluster.processes import PATIENCE, free_address
from tests.experiments.test_launch_slurm import output_of, submit
from tests.experiments.world import finish, write
from tests.test_sweeps import VARIANTS

pytestmark = pytest.mark.slow

SCRIPT = """
import os

from detect.cli.experiment import main
from tests.helpers import terminating_at
from tests.test_sweeps import VARIANTS

# Under Slurm the first start meets its time limit, as the first variant diverges.
limited = "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ
with terminating_at("step 9 of 12" if limited else "Never"):
    main("A question.", lambda args: VARIANTS, seeds=[0])
"""


@pytest.fixture(autouse=True)
def script(world):
    write(world.repo / "experiments/question.py", SCRIPT)
    world.run_for_real(free_address())


@pytest.fixture(scope="module")
def alone(photos, tmp_path_factory):
    """The scores on one device."""
    (row,) = sweeps.sweep(VARIANTS[1:], workdir=tmp_path_factory.mktemp("alone"), data=photos)
    return row.runs[0].scores


def check(output, alone):
    first, second = (json.loads(x[x.index("{") :]) for x in output.splitlines() if '{"Too' in x)
    assert first["Plain"] == second["Plain"]
    assert all("diverged" in scores["Too fast!"]["0"] for scores in (first, second))
    assert first["Plain"]["0"]["eval_loss"] == pytest.approx(alone["eval_loss"], rel=1e-3)
    assert "4 x cpu on 2 hosts" in output


def test_under_slurm_and_past_a_time_limit(world, slurm, photos, alone):
    command = ["experiments/question.py", f"--data={photos}", "--workdir=runs/sweep", "--json"]
    job = submit(world, command=command)

    assert slurm.outcome(job, PATIENCE) == ("COMPLETED", 0, 1), output_of(world, job)
    check(output_of(world, job), alone)
    assert "to try again" in output_of(world, job)
    assert (world.repo / "runs/sweep/comparison.html").exists()


def test_on_a_pod_whose_disks_go_with_it(world, bucket, photos, alone):
    bucket.store_folder("b/photos", photos)
    world.environment["STORAGE_EMULATOR_HOST"] = os.environ["STORAGE_EMULATOR_HOST"]
    options = ["--name=pod", "--zone=moon-1", "--type=v6e-8", "--poll=2"]
    command = [
        "experiments/question.py",
        "--data=gs://b/photos",
        "--workdir=gs://b/sweep",
        "--json",
    ]
    status, output = finish(world.spawn("launch_tpu.py", *options, "--", *command), PATIENCE)

    assert status == 0 and not (world.root / "disks").exists(), output
    check(output, alone)
    kept = {"comparison.html", "plain-seed0/model/model.json", "too-fast-seed0/diverged.json"}
    assert {f"b/sweep/{name}" for name in kept} <= set(bucket.objects)
