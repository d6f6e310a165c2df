import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def on_devices(photos, demo_model, tmp_path_factory):
    def run(count):
        workdir = tmp_path_factory.mktemp("layout")
        return json.loads(
            python("-m", "tests.engine.layouts", photos, demo_model, workdir, devices=count)
        )

    return {count: run(count) for count in (1, 2, 4)}


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("task", ["toy", "ssd"])
def test_devices_do_not_change_gradients_or_losses(on_devices, task, count):
    one, several = on_devices[1][task], on_devices[count][task]
    assert np.linalg.norm(one["gradient"]) > 0.1 and len(one["losses"]) == 10
    assert_allclose(several["gradient"], one["gradient"], atol=2e-5)
    assert_allclose(several["losses"], one["losses"], rtol=1e-4)


@pytest.mark.parametrize("count", [2, 4])
def test_devices_do_not_change_a_score(on_devices, count):
    one, several = on_devices[1]["scores"], on_devices[count]["scores"]
    assert one["map"] > 0.5
    assert several["per_class"] == pytest.approx(one["per_class"], abs=1e-5)
