import sys

import pytest

from tests.experiments.world import World


@pytest.fixture
def world(tmp_path):
    if sys.platform == "win32":
        pytest.skip("The fake workers and nodes need bash.")
    return World(tmp_path)
