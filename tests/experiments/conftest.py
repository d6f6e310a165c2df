import sys

import pytest

from tests.conftest import unavailable
from tests.experiments import slurm as real_slurm
from tests.experiments.world import World


@pytest.fixture
def world(tmp_path):
    if sys.platform == "win32":
        pytest.skip("The fake workers and nodes need bash.")
    return World(tmp_path)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not real_slurm.can_run():
        unavailable(f"It needs root, and {', '.join(real_slurm.PROGRAMS)}.")
    with real_slurm.running(tmp_path_factory.mktemp("slurm")) as running:
        yield running


@pytest.fixture
def slurm(cluster, world):
    """The cluster, on whose login node the world's launchers then run."""
    world.link("sbatch", "srun", "scontrol", "squeue")
    world.enter = cluster.enter
    return cluster
