import shutil

import pytest

from tests.helpers import cli_json, train_command


@pytest.fixture(scope="session")
def finished(photos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished") / "run [1]"
    cli_json(*train_command(photos, workdir))
    return workdir


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved [2]")
