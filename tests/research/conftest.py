import pytest

import detect
from tests.research import parts


@pytest.fixture(scope="session")
def train(photos):
    """Trains the researcher's own detector, with some overrides."""

    def run(workdir, overrides=None, **options):
        config = parts.get_config()
        return detect.train(config, data=photos, workdir=workdir, overrides=overrides, **options)

    return run


@pytest.fixture(scope="session")
def plain(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"))
