"""Every test runs on the CPU, and the reference data sets come through two fixtures."""

import os
import tarfile
from pathlib import Path

import pytest

os.environ["JAX_PLATFORMS"] = "cpu"

ROOT = Path(__file__).parents[1]


def unavailable(reason):
    """Skips a test that lacks its data, except in CI, where a skip would hide it."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data with known answers."""
    folder = Path(os.environ.get("DETECT_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        unavailable(f"No reference data at {folder}; set DETECT_TEST_DATA.")
    return folder


@pytest.fixture(scope="session")
def unpacked(reference_data, tmp_path_factory):
    """`unpacked("bccd")` is the folder that bccd.tar.gz holds. Tests must not change it."""
    root = tmp_path_factory.mktemp("reference")

    def unpack(name):
        if not (root / name).exists():
            with tarfile.open(reference_data / f"{name}.tar.gz") as archive:
                archive.extractall(root, filter="data")
        return root / name

    return unpack
